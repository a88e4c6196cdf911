import copy
import weakref
from collections.abc import Mapping

import blob_format
import numpy as np
import oracle
import pytest
import samples
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import rle


def changed(x, share, seed=1):
    rng = np.random.default_rng(seed)
    rows = oracle.bits(x)
    picked = np.flatnonzero(rng.random(len(rows)) < share)
    rows[picked, rng.integers(0, rows.shape[1], len(picked))] ^= 1
    return samples.from_bits(rows, x.dtype, x.shape).to(x.device)


def assert_same_state(found, wanted):
    assert list(found) == list(wanted)
    for key in wanted:
        oracle.assert_same_bits(found[key], wanted[key])


def mixed_state(device):
    state = {
        "weight": samples.with_runs((30, 40), torch.bfloat16, 1),
        "steps": torch.tensor(7),
        "mask": samples.with_density((99,), torch.bool, 0.5),
        "empty": torch.empty(0, 3),
        "nans": torch.tensor([float("nan"), -0.0, 0.0, float("inf")] * 20),
        "float8": samples.with_runs((70,), torch.float8_e4m3fn, 1),
    }
    return {key: tensor.to(device) for key, tensor in state.items()}


def stepped(state, seed=1):
    return {key: changed(x, 0.2 if x.dim() else 1, seed) for key, x in state.items()}


@pytest.mark.parametrize("dtype", samples.ONE_PER_WIDTH, ids=str)
@pytest.mark.parametrize(
    ("share", "method", "code_width"),
    [(0, 2, 1), (0.001, 2, 2), (0.02, 2, 1), (0.5, 2, 0), (1, 0, 0)],
)
def test_each_method(kernel_device, dtype, share, method, code_width):
    old = samples.with_runs((35_003,), dtype, 1).to(kernel_device)
    new = changed(old, share)
    blob = rle.diff_state_dict({"w": new}, {"w": old})["w"]
    parts = blob_format.parse(blob)
    assert (parts.method, parts.code_width, blob.device) == (method, code_width, old.device)
    assert np.array_equal(blob_format.read(blob, oracle.bits(old)), oracle.bits(new))
    rle.patch_state_dict_({"w": old}, {"w": blob})
    oracle.assert_same_bits(old, new)


@pytest.mark.parametrize("layout", samples.LAYOUTS)
def test_strides(device, layout):
    old = samples.with_runs((3, 50, 130), torch.float16, 1).to(device)
    for share in (0.01, 0.5, 1):
        new = changed(old, share)
        strided = samples.laid_out(old, layout)
        delta = rle.diff_state_dict({"w": samples.laid_out(new, layout)}, {"w": strided})
        assert_same_state(delta, rle.diff_state_dict({"w": new}, {"w": old}))
        rle.patch_state_dict_({"w": strided}, delta)
        oracle.assert_same_bits(strided, new)


@pytest.mark.parametrize("share", [0.01, 0.5, 1])
def test_threads(threads, share):
    old = samples.with_runs((600_001,), torch.bfloat16, 1)
    new = changed(old, share)
    delta = rle.diff_state_dict({"w": new}, {"w": old})
    assert blob_format.parse(delta["w"]).base == blob_format.checksum(oracle.bits(old).tobytes())
    assert_same_state(rle.patch_state_dict_({"w": old}, delta), {"w": new})


def test_sizes():
    old = {"w": samples.with_runs((1024, 1024), torch.bfloat16, 1)}
    new = {"w": changed(old["w"], 0.01)}
    assert old["w"].nbytes / len(rle.diff_state_dict(new, old)["w"]) >= 45
    assert len(rle.diff_state_dict(old, copy.deepcopy(old))["w"]) == 72


def test_a_chain_of_mixed_states(device):
    trainer, worker = mixed_state(device), mixed_state(device)
    for seed in range(3):
        before, trainer = trainer, stepped(trainer, seed)
        delta = rle.diff_state_dict(trainer, before)
        assert rle.patch_state_dict_(worker, {k: blob.cpu() for k, blob in delta.items()}) is worker
        assert_same_state(worker, trainer)


# From empty to over two tiles of either back end.
SHAPES = [(0, 3, 2), (1, 1, 1), (1, 3, 11), (2, 32, 64), (1, 1, 4097), (3, 50, 61), (2, 1, 17_001)]
LAYOUTS = st.sampled_from(["contiguous"] * 4 + list(samples.LAYOUTS))
SHARES = st.sampled_from([0, 0.0005, 0.02, 0.1, 0.5, 1])


@given(data=st.data(), dtypes=st.lists(st.sampled_from(samples.DTYPES), min_size=1, max_size=3))
def test_a_random_state_dict_gives_the_blobs_of_its_tensors(device, data, dtypes):
    new, old = {}, {}
    for seed in range(data.draw(st.integers(2, 9))):
        shape, dtype = data.draw(st.sampled_from(SHAPES)), data.draw(st.sampled_from(dtypes))
        before = samples.with_runs(shape, dtype, 2, seed).to(device)
        after = changed(before, data.draw(SHARES), seed)
        old[str(seed)] = samples.laid_out(before, data.draw(LAYOUTS))
        new[str(seed)] = samples.laid_out(after, data.draw(LAYOUTS))

    level = data.draw(st.integers(0, 1))
    delta = rle.diff_state_dict(new, old, level=level)
    for key, blob in delta.items():
        assert blob.equal(rle.diff_state_dict({key: new[key]}, {key: old[key]}, level=level)[key])
        assert np.array_equal(blob_format.read(blob, oracle.bits(old[key])), oracle.bits(new[key]))
        # In a larger buffer, a blob may be aligned to only 8 bytes, or not at all.
        offset = data.draw(st.sampled_from([0, 8, 3]))
        delta[key] = torch.cat((blob[:offset], blob))[offset:]
    assert_same_state(rle.patch_state_dict_(old, delta), new)


def tied_model(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Embedding(20, 8), nn.BatchNorm1d(8), nn.Linear(8, 20))
    model[2].weight = model[0].weight
    return model


@pytest.mark.parametrize("library", ["torch", "safetensors", "bytes"])
def test_tied_weights_through_a_file(library, tmp_path):
    worker, trainer = tied_model(0), tied_model(1)
    untied = {key: tensor.clone() for key, tensor in worker.state_dict().items()}
    delta = rle.diff_state_dict(trainer.state_dict(), worker.state_dict())
    if library == "torch":
        torch.save(delta, tmp_path / "delta")
        delta = torch.load(tmp_path / "delta", weights_only=True)
    elif library == "safetensors":
        safetensors = pytest.importorskip("safetensors.torch")
        safetensors.save_file(delta, tmp_path / "delta")
        delta = safetensors.load_file(tmp_path / "delta")
    else:
        delta = {key: blob.numpy().tobytes() for key, blob in delta.items()}
    for state in (worker.state_dict(), untied):
        assert_same_state(rle.patch_state_dict_(state, delta), trainer.state_dict())
    assert_same_state(worker.state_dict(), trainer.state_dict())


def test_tied_weights_cannot_take_different_values(device):
    tied = dict.fromkeys("ab", torch.zeros(4, device=device))
    delta = rle.diff_state_dict({"a": tied["a"] + 1, "b": tied["a"] + 2}, tied)
    with pytest.raises(ValueError, match=r"old\['a'\] and old\['b'\] are tied"):
        rle.patch_state_dict_(tied, delta)
    assert not tied["a"].any()


def test_overlapping_views_must_agree(device):
    a = torch.zeros(3, 3, device=device)
    old = {"first": torch.zeros(2, device=device), "w": a, "t": a.t()}
    delta = rle.diff_state_dict({"first": old["first"] + 1, "w": a + 1, "t": a + 2}, old)
    with pytest.raises(ValueError, match=r"old\['w'\] overlaps old\['t'\] in memory"):
        rle.patch_state_dict_(old, delta)
    assert not any(tensor.any() for tensor in old.values())


# Views of 24 int32s, and an element of the second that the first has too, if there is one.
OVERLAPS = {
    "transposed": (lambda x: (x.view(4, 6), x.view(4, 6).t()), (1, 2)),
    "shifted": (lambda x: (x[:13], x[12:]), 0),
    "inside": (lambda x: (x, x[5:7]), 1),
    "bytes": (lambda x: (x[2:4], x.view(torch.uint8)[3:9]), 5),
    "conjugate": (lambda x: (x.view(torch.complex64), x.view(torch.complex64).conj()), 3),
    "negative": (lambda x: (x.view(torch.float32), x.view(torch.complex64).conj().imag), 3),
    "past a third": (lambda x: (x, x[20:], x[1:2]), 0),
    "columns": (lambda x: (x.view(4, 6)[:, :3], x.view(4, 6)[:, 3:]), None),
    "neighbours": (lambda x: (x[:12], x[12:]), None),
}


@pytest.mark.parametrize("name", OVERLAPS)
def test_every_kind_of_overlap(device, name):
    views, shared = OVERLAPS[name]
    memory = torch.arange(24.0, device=device).view(torch.int32)
    before, after = memory.clone(), (memory.view(torch.float32) + 0.3).view(torch.int32)
    old = dict(enumerate(views(memory)))
    if shared is not None:
        # One view changes an element that the other leaves alone.
        new = {key: view.clone() for key, view in old.items()}
        new[1][shared] += 1
        with pytest.raises(ValueError, match="their deltas"):
            rle.patch_state_dict_(old, rle.diff_state_dict(new, old))
        assert memory.equal(before)
    new = dict(enumerate(views(after)))
    rle.patch_state_dict_(old, rle.diff_state_dict(new, old))
    assert all(old[key].equal(new[key]) for key in old)


def test_columns_of_one_matrix_are_not_copied():
    matrix = torch.zeros(1024, 1024)
    old = {"q": matrix[:, :2], "k": matrix[:, 2:4]}
    delta = rle.diff_state_dict({key: view + 1 for key, view in old.items()}, old)
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        rle.patch_state_dict_(old, delta)
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    reserve = (2 << 20) + torch.get_num_threads() * (256 << 10)
    assert sum(event.nbytes() for event in events if event.nbytes() > 0) < reserve + (1 << 20)
    assert matrix.sum() == matrix[:, :4].sum() == 4096


def test_a_blob_may_lie_in_the_memory_of_another_key():
    zeros, ones = torch.zeros(4), torch.ones(4)
    inbox = rle.diff_state_dict({"w": ones}, {"w": zeros})["w"]
    old = {"inbox": inbox, "w": zeros}
    delta = rle.diff_state_dict({"inbox": torch.zeros_like(inbox), "w": ones}, old)
    rle.patch_state_dict_(old, {**delta, "w": inbox})
    assert zeros.equal(ones)
    assert not inbox.any()


class OnDemand(Mapping):
    def __init__(self, make):
        self.make = make

    def __getitem__(self, key):
        return self.make(int(key))

    def __iter__(self):
        return iter("012345")

    def __len__(self):
        return 6


def test_entries_that_are_made_on_demand_are_made_once_and_let_go():
    made, most_alive = [], 0

    def make(number):
        nonlocal most_alive
        array = np.full(10, number)  # Lives as long as any tensor that views it.
        made.append(weakref.ref(array))
        most_alive = max(most_alive, sum(each() is not None for each in made))
        return torch.from_numpy(array)

    delta = rle.diff_state_dict(OnDemand(lambda number: make(number + 1)), OnDemand(make))
    assert (len(made), most_alive) == (12, 2)
    patched = rle.patch_state_dict_(dict(OnDemand(make)), delta)
    assert [tensor[0] for tensor in patched.values()] == [1, 2, 3, 4, 5, 6]


def test_entries_that_pass_through_one_buffer_are_not_tied():
    new, old = torch.zeros(3), torch.zeros(3)
    delta = rle.diff_state_dict(OnDemand(new.fill_), OnDemand(lambda _: old))
    patched = rle.patch_state_dict_({key: old.clone() for key in delta}, delta)
    assert [tensor[0] for tensor in patched.values()] == [0, 1, 2, 3, 4, 5]


def test_tensors_without_values_are_refused():
    model, real = nn.Linear(2, 2, device="meta"), nn.Linear(2, 2).state_dict()
    delta = rle.diff_state_dict(real, copy.deepcopy(real))
    with torch._subclasses.FakeTensorMode():
        fake = nn.Linear(2, 2).state_dict()
    for call in (
        lambda: rle.patch_state_dict_(model, dict.fromkeys(real, b"junk")),
        lambda: rle.patch_state_dict_(model.state_dict(), dict.fromkeys(real, b"junk")),
        lambda: rle.patch_state_dict_(model, delta),
        lambda: rle.patch_state_dict_(fake, delta),
        lambda: rle.patch_state_dict_(real, {key: blob.to("meta") for key, blob in delta.items()}),
        lambda: rle.diff_state_dict(model.state_dict(), real),
        lambda: rle.diff_state_dict(real, model.state_dict()),
    ):
        with pytest.raises(ValueError, match=r"\['weight'\] must have values"):
            call()


def test_parameters_are_patched_and_autograd_is_told():
    weight = nn.Parameter(torch.ones(3))
    loss = (weight * weight).sum()
    rle.patch_state_dict_({"w": weight}, rle.diff_state_dict({"w": weight + 1}, {"w": weight}))
    assert weight.tolist() == [2, 2, 2]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def _damage(old, delta):
    delta["float8"][-9] ^= 4


# Each spoils the last entry, so that a patch that starts too early shows in the others.
SPOILERS = {
    "at key 'float8': blob is damaged": _damage,
    "cut short": lambda old, delta: delta.update(float8=delta["float8"][:-1]),
    "only old has 'float8'": lambda old, delta: delta.pop("float8"),
    "only delta has 'float8'": lambda old, delta: old.pop("float8"),
    r"shape \(7, 10\)": lambda old, delta: old.update(float8=old["float8"].view(7, 10)),
    "tensor is uint8": lambda old, delta: old.update(float8=old["float8"].view(torch.uint8)),
    "not the base": lambda old, delta: old.update(float8=changed(old["float8"], 0.05, 9)),
    "comes from rle.compress": lambda old, delta: delta.update(float8=rle.compress(old["float8"])),
    "overlap in memory": lambda old, delta: old.update(float8=old["float8"][:1].expand(70)),
}


@pytest.mark.parametrize("message", SPOILERS)
def test_a_refused_patch_writes_nothing(device, message):
    old = mixed_state(device)
    delta = rle.diff_state_dict(stepped(old), old)
    SPOILERS[message](old, delta)
    before = copy.deepcopy(old)
    with pytest.raises(ValueError, match=message):
        rle.patch_state_dict_(old, delta)
    assert_same_state(old, before)


def test_skipped_and_repeated_steps(device):
    first = {"w": torch.zeros(5000, device=device)}
    second = {"w": first["w"].index_fill(0, torch.tensor([4999], device=device), -0.0)}
    third = {"w": second["w"].index_fill(0, torch.tensor([0], device=device), 1)}
    later = rle.diff_state_dict(third, second)
    for base in (first, third):
        with pytest.raises(ValueError, match="skipped, or applied twice"):
            rle.patch_state_dict_(base, later)


def test_the_base_checksum_tells_rearrangements_apart():
    # Sums with linear weights, as in Fletcher's and Adler's checksums, confuse many of these.
    sums = set()
    places = torch.combinations(torch.tensor([*range(12), *range(512, 524), *range(1024, 1036)]))
    for pair in places:
        x = torch.zeros(1536, dtype=torch.int64).index_fill(0, pair, 1)
        sums.add(blob_format.parse(rle.diff_state_dict({"w": x}, {"w": x + 0})["w"]).base)
    assert len(sums) == len(places)


ONES = {"w": torch.ones(2)}
DELTA = rle.diff_state_dict(ONES, {"w": torch.zeros(2)})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rle.diff_state_dict(nn.ReLU(), {}), TypeError, "new must be a dict"),
        (lambda: rle.patch_state_dict_([], {}), TypeError, "old must be a dict .* or a module"),
        (lambda: rle.patch_state_dict_({}, []), TypeError, "delta must be a dict"),
        (lambda: rle.diff_state_dict(ONES, {}), ValueError, "only new has 'w'"),
        (lambda: rle.diff_state_dict(ONES, {"w": torch.ones(3)}), ValueError, "'w': old .* shape"),
        (lambda: rle.diff_state_dict(ONES, {"w": torch.ones(2).half()}), TypeError, "dtype of new"),
        (lambda: rle.diff_state_dict({"w": None}, ONES), TypeError, r"new\['w'\] must be"),
        (lambda: rle.patch_state_dict_(ONES, ONES), TypeError, r"delta\['w'\] must be"),
        (lambda: rle.decompress(DELTA["w"]), ValueError, "is a delta"),
    ],
)
def test_wrong_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_lazy_views_are_patched_by_value(device):
    stored = torch.tensor([1 + 2j, 3 + 4j], device=device)
    new = {"w": torch.tensor([1 - 2j, 5 + 6j], device=device)}
    rle.patch_state_dict_({"w": stored.conj()}, rle.diff_state_dict(new, {"w": stored.conj()}))
    assert stored.tolist() == [1 + 2j, 5 - 6j]
