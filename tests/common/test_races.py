"""While its input is being written, a call gives a valid result or says that the input changed."""

import pytest
import torch
from racing import results_of, rewriting

import rle

SIZE = 40_000


@pytest.fixture
def tries(device, request):
    """Other back ends are slow here, which gives the writer all the more time in each call."""
    return 40 if device.type == "cpu" and not request.config.option.emulated else 4


def random(seed, size=SIZE):
    return torch.rand(size, generator=torch.Generator().manual_seed(seed))


def halves(seed):
    """Runs and then scattered values, so that some tiles are tested again for the blob."""
    runs = random(seed, SIZE // 100).repeat_interleave(50)
    return torch.cat([runs, random(seed, SIZE // 2) * (random(seed + 9, SIZE // 2) < 0.3)])


def masked(seed):
    """A product with a mask, whose negative zeros are flagged."""
    return (random(seed) - 0.5) * (random(seed + 9) < 0.6)


def assert_from(found, *states):
    """A run may carry a value to places that never held it."""
    known = torch.cat([*states, states[0].new_zeros(1)]).cpu()
    assert found.shape == states[0].shape
    assert torch.isin(found.cpu(), known).all()


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("make", [halves, masked, random])
def test_compress(device, tries, make, level):
    states = make(1).to(device), make(2).to(device), random(3).to(device)
    x = states[0].clone()
    with rewriting(x, *states):
        blobs = results_of(lambda: rle.compress(x, level=level), tries)
    for blob in blobs:
        assert_from(rle.decompress(blob), *states)
    assert rle.decompress(rle.compress(x, level=level)).equal(x)


@pytest.mark.parametrize("level", [0, 1])
def test_diff(device, tries, level):
    old = random(0).to(device)
    states = old + halves(1).to(device), old + masked(2).to(device), old
    new = old.clone()
    with rewriting(new, *states):
        deltas = results_of(lambda: rle.diff_state_dict({"w": new}, {"w": old}, level=level), tries)
    for delta in deltas:
        patched = rle.patch_state_dict_({"w": old.clone()}, delta)["w"]
        assert (patched == torch.stack(states)).any(0).all()


ENCODERS = {
    "runs": rle.encode,
    "sparse": rle.encode_sparse,
    "capacity": lambda x: rle.encode(x, SIZE),
    "slices": lambda x: rle.encode(x.view(-1, 4), dim=0),
    "batch": lambda x: rle.encode_sparse_batch(x.view(8, -1)),
    "few of topk": lambda x: rle.encode_sparse(x, topk=400),
    "many of topk": lambda x: rle.encode_sparse(x, topk=SIZE // 2),
}


@pytest.mark.parametrize("name", ENCODERS)
def test_encoders(device, tries, name):
    states = halves(1).to(device), 4 * random(2).to(device), torch.zeros(SIZE, device=device)
    x = states[0].clone()
    with rewriting(x, *states):
        results = results_of(lambda: ENCODERS[name](x), tries)
    for result in results:
        # A copy is checked, where the encoder's own result might be trusted.
        assert_from(rle.decode(torch.utils._pytree.tree_map(torch.clone, result)).view(-1), *states)
        assert "topk" not in name or (result.gaps >= 0).all()


def test_values_that_change_are_not_blended(device, tries):
    states = random(1).to(device), random(2).to(device)
    runs = rle.Runs(states[0].clone(), torch.ones(SIZE, dtype=torch.int32, device=device), [SIZE])
    with rewriting(runs.values, *states):
        results = results_of(lambda: rle.decode(runs), tries)
    for result in results:
        assert (result == torch.stack(states)).any(0).all()


ENTRIES = 6000


def cuts(seed, pieces, size):
    """Steps that sum to `size`, some of them long."""
    ends = (random(seed, pieces - 1) ** 3 * size).long().sort().values
    return torch.diff(ends, prepend=torch.tensor([0]), append=torch.tensor([size]))


def with_gradient(runs):
    values = runs.values.clone().requires_grad_()
    decoded = rle.decode(type(runs)(values, runs._steps, runs.shape))
    return decoded.detach() + torch.autograd.grad(decoded.sum(), values)[0].sum() * 0


READERS = {
    "decode": rle.decode,
    "unchecked": lambda runs: rle.decode(runs, check=False),
    "gradient": with_gradient,
    "compress": lambda runs: rle.decompress(rle.compress(runs)),
    "narrow": lambda runs: rle.narrow(runs, 0, SIZE),
    "take": lambda runs: rle.take(runs, torch.arange(SIZE, device=runs.device)),
}
SPARSE_READERS = READERS | {
    "patch_": lambda runs: rle.patch_(runs.values.new_zeros(SIZE), runs),
    "indices": lambda runs: runs.values.new_zeros(SIZE).index_fill(0, runs.indices, 0),
}
RUN_READERS = READERS | {"apply": lambda runs: rle.apply(lambda a, _: a, runs, runs)}


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize(
    ("kind", "name"),
    [(rle.Runs, name) for name in RUN_READERS] + [(rle.SparseRuns, n) for n in SPARSE_READERS],
)
def test_steps(device, tries, kind, name, dtype):
    is_sparse = kind is rle.SparseRuns
    first = (cuts(1, ENTRIES, SIZE) - int(is_sparse)).to(device, dtype)
    values = random(0, ENTRIES).to(device)
    runs = kind(values, first.clone(), [SIZE])
    read = (SPARSE_READERS if is_sparse else RUN_READERS)[name]
    with rewriting(runs._steps, first, first.flip(0)):
        results = results_of(lambda: read(runs), tries, refused=ValueError)
    for result in results:
        dense = result if isinstance(result, torch.Tensor) else rle.decode(result)
        assert dense.shape == (SIZE,)
        assert torch.isin(dense.cpu(), torch.cat([values.cpu(), torch.zeros(1)])).all()

    # Steps that are malformed give any values, but nothing around the destination is touched.
    wild = ((random(2, ENTRIES) - 0.5) * torch.iinfo(dtype).max).to(device, dtype)
    room = torch.full((3, SIZE), 7.0, device=device)
    with rewriting(runs._steps, first, wild, -first.flip(0)):
        results_of(lambda: read(runs), tries // 2, refused=ValueError)
        results_of(lambda: rle.decode(runs, out=room[1], check=False), tries // 2)
    assert (room[::2] == 7).all()


def test_offsets_and_counts(device, tries):
    x = halves(1).view(40, -1).to(device)
    batch = rle.encode_batch(x, capacity=SIZE)
    offsets, count = batch.offsets.clone(), batch.count.clone()
    keep = torch.ones(SIZE, dtype=torch.bool, device=device)
    with (
        rewriting(batch.offsets, offsets, offsets.flip(0)),
        rewriting(batch.count, count, count * 0),
    ):
        decoded = results_of(lambda: rle.decode(batch, check=False), tries)
        selected = results_of(lambda: batch.select(keep, check=False), tries)
    for result in decoded:
        assert_from(result.view(-1), x.view(-1))
    for result in selected:
        assert (result.offsets.diff() >= 0).all()
        assert torch.isin(result.values.cpu(), batch.values.cpu()).all()


def test_a_count_that_is_checked(device, tries):
    lengths = torch.ones(SIZE, dtype=torch.int32, device=device)
    count = torch.tensor(SIZE, device=device)
    runs = rle.Runs(random(0).to(device), lengths, [SIZE], count.clone())
    with rewriting(runs.count, count, count // 2):
        results = results_of(lambda: rle.narrow(runs, 0, SIZE), tries, refused=ValueError)
    for result in results:
        assert rle.decode(result).equal(runs.values)


def test_the_blob_of_slices_whose_padding_changes(device, tries):
    gaps = torch.zeros(SIZE // 2, dtype=torch.int32, device=device)
    values = random(0).view(-1, 2).to(device)
    sparse = rle.SparseRuns(values, gaps.clone(), values.shape, dim=0)
    with rewriting(sparse.gaps[:50], gaps[:50], gaps[:50] - 1):
        blobs = results_of(lambda: rle.compress(sparse), tries)
    for blob in blobs:
        assert_from(rle.decode(rle.decompress(blob)).view(-1), values.view(-1))


BLOBS = {
    "bitmask": lambda: rle.compress(masked(1), checksum=False),
    "runs": lambda: rle.compress(random(1, SIZE // 4).repeat_interleave(4), checksum=False),
    "codes": lambda: rle.compress(random(1) * (random(2) < 0.02), checksum=False),
    "encoding": lambda: rle.compress(rle.encode_sparse(masked(1)), checksum=False),
    "stored runs": lambda: rle.compress(rle.encode(halves(1)), checksum=False),
    "chunks": lambda: rle.compress(masked(1), checksum=False, level=1),
}


@pytest.mark.parametrize("name", BLOBS)
def test_blobs(device, tries, name):
    """The header stays, and all after it is overwritten, as in a buffer that is used again."""
    whole = BLOBS[name]().to(device)
    blob = whole.clone()
    body = whole[128:]
    with rewriting(blob[128:], body, torch.full_like(body, 255), body, torch.zeros_like(body)):
        results = results_of(lambda: rle.decompress(blob), 2 * tries, refused=ValueError)
    for result in results:
        assert (result if isinstance(result, torch.Tensor) else rle.decode(result)).shape == (SIZE,)
