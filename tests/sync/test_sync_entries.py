"""What a trainer and a worker may hold."""

import copy
import json

import numpy as np
import pytest
import torch
from syncing import (
    BUCKET,
    Tiny,
    assert_holds,
    change,
    feed,
    in_step,
    parse,
    snapshot,
    train,
    weights,
)
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from wrappers import Opaque, Quantized, Traceable, quantized

import rle
from rle import _checks
from rle.sync import Receiver, Sender, describe


def follows(trainer, worker, changing=change, dtype=None, **options):
    sender, receiver = Sender(trainer, dtype, **options), Receiver(worker)
    feed(receiver, sender.keyframe())
    assert_holds(worker, trainer, dtype)
    for _ in range(2):
        changing(trainer)
        feed(receiver, sender.step())
        assert_holds(worker, trainer, dtype)


@pytest.mark.parametrize("bucket_bytes", [BUCKET, 2**28])
@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float64], ids=str)
def test_a_worker_follows_training(device, dtype, bucket_bytes):
    trainer, worker = Tiny().to(device), Tiny(1).to(device, dtype)
    optimizer = torch.optim.AdamW(trainer.parameters(), lr=0.01)
    follows(
        trainer, worker, lambda _: train(trainer, optimizer, 0), dtype, bucket_bytes=bucket_bytes
    )
    assert worker.head.weight is worker.embedding.weight
    assert worker.calls == 2


def test_every_dtype_keeps_its_bits(device):
    generator = torch.Generator().manual_seed(0)

    def noise():
        state = {}
        for dtype in sorted(_checks.DTYPES, key=str):
            top = 2 if dtype == torch.bool else 256
            data = torch.randint(top, (7, 16), dtype=torch.uint8, generator=generator)
            state[str(dtype)] = data.to(device).view(dtype)
        return state

    trainer, worker = noise(), noise()
    sender, receiver = Sender(trainer), Receiver(worker)
    for messages in sender.keyframe, sender.step, sender.step:
        feed(receiver, messages())
        for key, x in noise().items():
            assert worker[key].view(torch.uint8).equal(trainer[key].view(torch.uint8))
            trainer[key].view(torch.uint8)[2] = x.view(torch.uint8)[2]


def test_only_real_floats_are_cast(device):
    trainer = {
        "half": torch.ones(3, dtype=torch.float16),
        "scalar": torch.tensor(1 / 3),
        "count": torch.tensor(2**40 + 1),
        "flags": torch.tensor([True, False]),
        "complex": torch.tensor([1 / 3 + 2j]),
        "empty": torch.zeros(0, 3),
        "other empty": torch.zeros(0, 3),
    }
    trainer = {key: x.to(device) for key, x in trainer.items()}
    worker = {key: x.zero_() for key, x in snapshot(trainer, torch.bfloat16).items()}

    def changing(state):
        for x in state.values():
            x.copy_(~x if x.dtype == torch.bool else x + 1)

    follows(trainer, worker, changing, torch.bfloat16)


@pytest.mark.parametrize("shapes", [{}, {"w": (0, 2)}], ids=str)
def test_a_state_without_elements_still_has_steps(device, shapes):
    trainer = {key: torch.zeros(shape, device=device) for key, shape in shapes.items()}
    follows(trainer, snapshot(trainer))
    assert describe(next(Sender(trainer).step()))["keys"] == {}


@pytest.mark.parametrize("bucket_bytes", [1, 8, 36, 100, 239, 240, 241])
def test_buckets_cover_every_element_once(bucket_bytes):
    trainer = {"w": torch.arange(60.0).view(3, 4, 5), "v": torch.arange(7.0)}
    seen, sizes = {key: torch.zeros(x.shape) for key, x in trainer.items()}, []
    for message in Sender(trainer, bucket_bytes=bucket_bytes).keyframe():
        pieces = [
            seen[keys[0]][tuple(slice(*pair) for pair in box)].add_(1).nbytes
            for keys, *_, boxes, _ in parse(message)["table"]
            for box in boxes
        ]
        assert sum(pieces) <= max(bucket_bytes, 4)
        assert not sizes or sizes[-1] + pieces[0] > bucket_bytes
        sizes.append(sum(pieces))
    assert all((x == 1).all() for x in seen.values())
    follows(trainer, {key: -x for key, x in trainer.items()}, bucket_bytes=bucket_bytes)


def test_pieces_are_capped_within_a_large_bucket(monkeypatch):
    monkeypatch.setattr(rle.sync._records, "MAX_PIECE_ELEMENTS", 8)
    (message,) = Sender(weights()).keyframe()
    assert max(changed for _, changed in parse(message)["blobs"]) == 8
    assert describe(message)["keys"]["b"]["changed"] == 140
    follows(weights(), weights(seed=1))


LAYOUTS = {
    "contiguous": lambda x: x.clone(),
    "transposed": lambda x: x.t().contiguous().t(),
    "with gaps": lambda x: torch.stack([x, x], -1)[..., 1],
}


@pytest.mark.parametrize("dtype", [None, torch.float16], ids=str)
@pytest.mark.parametrize("theirs", LAYOUTS)
@pytest.mark.parametrize("ours", LAYOUTS)
def test_strides_may_differ(device, ours, theirs, dtype):
    trainer = {key: LAYOUTS[ours](x) for key, x in weights(device).items()}
    worker = {key: LAYOUTS[theirs](x) for key, x in snapshot(weights(device, 1), dtype).items()}
    follows(trainer, worker, dtype=dtype, bucket_bytes=BUCKET)


def test_a_trainer_may_hold_any_views(device):
    base, waves = torch.arange(24.0, device=device).view(4, 6), torch.ones(5, device=device) * 1j
    trainer = {"all": base, "rows": base[1:], "turned": base.t(), "wide": base[0].expand(3, 6)}
    trainer |= {"conj": waves.conj(), "neg": waves.conj().imag}
    worker = {key: torch.zeros(x.shape, dtype=x.dtype, device=device) for key, x in trainer.items()}
    sender, receiver = Sender(trainer, bucket_bytes=64), Receiver(worker)
    for messages in sender.keyframe, sender.step, sender.step:
        feed(receiver, messages())
        assert all(worker[key].equal(x) for key, x in trainer.items())
        base[0] += 1
        waves[0] += 1j


def test_a_worker_may_hold_columns_of_one_matrix(device):
    fused = torch.zeros(4, 6, device=device)
    trainer = {"q": torch.ones(4, 3, device=device), "k": -torch.ones(4, 3, device=device)}
    follows(trainer, dict(zip("qk", fused.chunk(2, 1), strict=True)))


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda x: {"a": x, "b": x[1:]}, r"worker\['a'\] and worker\['b'\] overlap"),
        (lambda x: {"a": x, "b": x.t()}, "overlap in memory"),
        (lambda x: {"a": x[0].expand(2, 3)}, "share memory"),
        (lambda x: {"a": (x * 1j).conj()}, "lazy conjugate"),
        (lambda x: {"a": x.to("meta")}, "meta device"),
    ],
)
def test_a_worker_that_cannot_be_written_is_refused(make, text):
    with pytest.raises(ValueError, match=text):
        Receiver(make(torch.zeros(3, 3)))


def tied(state, is_tied):
    return {**state, "twin": state["b"].detach() if is_tied else state["b"].clone()}


@pytest.mark.parametrize("bucket_bytes", [BUCKET, 2**20])
@pytest.mark.parametrize("in_worker", [False, True])
@pytest.mark.parametrize("in_trainer", [False, True])
def test_ties_on_either_side(device, in_trainer, in_worker, bucket_bytes):
    trainer, worker = tied(weights(device), in_trainer), tied(weights(device, 1), in_worker)
    follows(trainer, worker, bucket_bytes=bucket_bytes)


def test_ties_in_the_worker_whose_blobs_are_entropy_coded(device):
    x = torch.randn(150, 100, generator=torch.Generator().manual_seed(0)).to(device)
    trainer = {"a": x, "other": x[:9] * 7, "twin": x.t().contiguous().t()}
    worker = {"a": (shared := torch.zeros_like(x)), "other": x[:9] * 0, "twin": shared}
    assert describe(next(Sender(trainer).keyframe()))["keys"]["a"]["bytes"] < x.nbytes
    follows(trainer, worker, bucket_bytes=40_000)


def test_tied_weights_travel_once():
    (once,), (twice,) = (Sender(tied(weights(), each)).keyframe() for each in (True, False))
    assert (len(parse(once)["blobs"]), len(parse(twice)["blobs"])) == (4, 5)
    assert describe(once)["keys"]["twin"] == {"changed": 140, "bytes": 0}


@pytest.mark.parametrize("bucket_bytes", [BUCKET, 2**20])
@pytest.mark.parametrize("kind", ["step", "keyframe"])
def test_a_worker_cannot_tie_what_differs(kind, bucket_bytes):
    trainer, worker = tied(weights(), False), tied(weights(), True)
    trainer["twin"][19, 6] += kind == "keyframe"
    sender, receiver = Sender(trainer, bucket_bytes=bucket_bytes), Receiver(worker)
    trainer["twin"][19, 6] += 1
    with pytest.raises(ValueError, match=r"worker\['b'\] and worker\['twin'\] are tied"):
        feed(receiver, getattr(sender, kind)())
    assert receiver.step is None


@pytest.mark.parametrize(
    ("edit", "text"),
    [
        (lambda x: x.pop("d"), "only the trainer has 'd'"),
        (lambda x: x.update(e=torch.zeros(0)), "only the worker has 'e'"),
        (lambda x: x.update(d=x["d"].t()), r"worker\['d'\] must be float32 of shape \(3, 9\)"),
        (lambda x: x.update(d=x["d"].half()), "but is float16"),
    ],
)
@pytest.mark.parametrize("kind", ["step", "keyframe"])
def test_another_model_is_refused_at_the_first_message(kind, edit, text):
    worker = weights(seed=1)
    edit(worker)
    before = snapshot(worker)
    with pytest.raises(ValueError, match=text) as caught:
        Receiver(worker).apply_(next(getattr(Sender(weights(), bucket_bytes=BUCKET), kind)()))
    assert caught.type is ValueError
    assert_holds(worker, before)


def test_the_order_of_keys_may_differ():
    follows(weights(), dict(reversed(weights(seed=1).items())), bucket_bytes=BUCKET)


def test_both_sides_may_replace_their_tensors(device):
    trainer, worker = Tiny().to(device), Tiny(1).to(device, torch.bfloat16)

    def changing(_):
        trainer.hidden.weight = nn.Parameter(trainer.hidden.weight.double() + 1)
        trainer.scale = trainer.scale * 2
        worker.hidden.weight = nn.Parameter(worker.hidden.weight.clone())

    follows(trainer, worker, changing, torch.bfloat16)


@pytest.mark.parametrize(
    ("edit", "text"),
    [
        (lambda x: x.pop("d"), "only the Sender has 'd'"),
        (lambda x: x.update(e=torch.zeros(1)), "only trainer has 'e'"),
        (lambda x: x.update(d=x["d"].t()), r"trainer\['d'\] has changed its shape"),
        (lambda x: x.update(d=x["d"].half()), r"trainer\['d'\] has changed"),
        (lambda x: x.update(twin=x["twin"].clone()), "no longer tied"),
    ],
)
def test_a_trainer_that_became_another_is_refused_and_loses_no_step(edit, text):
    trainer, worker = tied(weights(), True), tied(weights(), False)
    sender, kept = Sender(trainer, bucket_bytes=BUCKET), dict(trainer)
    edit(trainer)
    with pytest.raises(ValueError, match=text):
        next(sender.step())
    trainer.clear()
    trainer.update(kept)
    change(trainer)
    feed(receiver := Receiver(worker), sender.step())
    assert receiver.step == 1
    assert_holds(worker, trainer)


def test_a_worker_that_gains_an_entry_is_no_longer_in_step():
    _, sender, worker, receiver = in_step()
    feed(receiver, sender.step())
    worker["e"] = torch.zeros(2)
    for messages in sender.step, sender.keyframe:
        with pytest.raises(ValueError, match="only the worker has 'e'"):
            feed(receiver, messages())
    worker.update({str(at): torch.zeros(1) for at in range(9)})
    feed(receiver, Sender(grown := {key: x + 1 for key, x in worker.items()}).keyframe())
    assert_holds(worker, grown)


def test_a_worker_may_replace_its_modules_between_messages():
    trainer, worker = Tiny(), Tiny(1)
    receiver = Receiver(worker)
    for message in Sender(trainer, bucket_bytes=64).keyframe():
        receiver.apply_(message)
        replaced = StorageWeakRef(worker.hidden.weight.untyped_storage())
        worker.hidden = copy.deepcopy(worker.hidden)
        assert replaced.expired()
    assert_holds(worker, trainer)


@pytest.mark.parametrize("prefix", ["", "renamed."])
def test_a_step_reads_the_whole_worker_once_unless_a_hook_hides_its_keys(prefix):
    def rename(module, state, *_):
        reads.append(module)
        state.update({prefix + key: state.pop(key) for key in list(state)})

    trainer, worker, reads = {prefix + k: x for k, x in Tiny().state_dict().items()}, Tiny(1), []
    worker.register_state_dict_post_hook(rename)
    receiver = Receiver(worker)
    feed(receiver, (sender := Sender(trainer, bucket_bytes=64)).keyframe())
    reads.clear()
    feed(receiver, messages := list(sender.step()))
    assert len(reads) == (len(messages) + 1 if prefix else 1)
    assert_holds(worker, trainer)


@pytest.mark.parametrize("side", [Sender, Receiver])
@pytest.mark.parametrize(
    ("state", "text"),
    [
        ([torch.zeros(1)], "must be a module, a dict of tensors or a .*, but got list"),
        ({0: torch.zeros(1)}, "must be strings"),
        ({"n": 3}, r"\['n'\] must be a tensor, but got int"),
        ({"n": b"abc"}, "must be a tensor, but got bytes"),
        ({"w": torch.eye(2).to_sparse()}, "must be a dense tensor"),
        ({"w": quantized([1])}, "is a Strict, a tensor subclass"),
        ({"w": quantized([1], kind=Quantized)}, "is a Quantized, a tensor subclass"),
        ({"w": Opaque(torch.zeros(1))}, "is a Opaque, a tensor subclass"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_other_entries_are_refused(side, state, text):
    with pytest.raises(TypeError, match=text):
        side(state)


def test_bad_arguments():
    for dtype in torch.int8, "bfloat16", torch.complex64:
        with pytest.raises(TypeError, match="dtype must be a real floating dtype"):
            Sender({}, dtype)
    with pytest.raises(TypeError, match="bucket_bytes must be an integer"):
        Sender({}, bucket_bytes=1e6)
    with pytest.raises(ValueError, match="bucket_bytes must be positive"):
        Sender({}, bucket_bytes=0)
    for side in Sender, Receiver:
        with pytest.raises(ValueError, match="step must be from 0"):
            side({}, step=-1)
        with pytest.raises(TypeError, match="step must be an integer"):
            side({}, step=1.0)
    with pytest.raises(TypeError, match="offload must be a bool"):
        Sender({}, offload="cpu")
    with pytest.raises(TypeError, match="strict must be a bool"):
        Receiver({}, strict="no")
    with pytest.raises(ValueError, match="meta device"):
        Sender(nn.Linear(2, 2, device="meta"))


def test_a_module_that_a_write_would_miss_is_refused():
    class Counting(nn.Module):
        def get_extra_state(self):
            return torch.zeros(1)

        def set_extra_state(self, state):
            pass

    with pytest.raises(TypeError, match="is extra state"):
        Receiver(Counting())
    worker = nn.Linear(2, 2)
    worker.register_state_dict_post_hook(lambda _, x, *__: x.update(bias=x["bias"].clone()))
    with pytest.raises(ValueError, match=r"worker\['bias'\] is a copy"):
        Receiver(worker)


def test_arrays_and_plain_wrappers():
    trainer = {"a": np.arange(3.0), "b": Traceable(torch.ones(2))}
    worker = {"a": np.zeros(3), "b": Traceable(torch.zeros(2))}
    sender, receiver = Sender(trainer), Receiver(worker)
    feed(receiver, sender.keyframe())
    trainer["a"][0] = trainer["b"].inner[0] = 7
    feed(receiver, sender.step())
    assert (worker["a"].tolist(), worker["b"].inner.tolist()) == ([7, 1, 2], [7, 1])


def test_autograd_notices_the_write(device):
    trainer, worker = Tiny().to(device), Tiny(1).to(device)
    loss = worker(torch.arange(3, device=device)).sum()
    versions = [x._version for x in trainer.state_dict().values()]
    feed(Receiver(worker), Sender(trainer).keyframe())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    assert [x._version for x in trainer.state_dict().values()] == versions


def test_modes_do_not_matter(device):
    trainer, worker = weights(device), snapshot(weights(device, 1), torch.bfloat16)
    with torch.inference_mode(), torch.device("meta"):
        sender, receiver = Sender(trainer, torch.bfloat16), Receiver(worker)
        feed(receiver, sender.keyframe())
    change(trainer)
    with torch.device("meta"):
        (message,) = sender.step()
        assert receiver.apply_(message)
    assert (message.dtype, message.dim(), message.device) == (torch.uint8, 1, device)
    assert_holds(worker, trainer, torch.bfloat16)
    with torch.inference_mode():
        follows(weights(device), weights(device, 1))


def test_describe(device):
    trainer = weights(device)
    sender = Sender(trainer, bucket_bytes=800)
    trainer["b"][3] = 0
    first, second = sender.step()
    blobs = [len(blob) for blob, _ in parse(first)["blobs"]]
    assert json.loads(json.dumps(describe(first))) == {
        **{"step": 1, "keyframe": False, "index": 0, "count": 2, "rank": 0, "ranks": 1},
        "bytes": len(first),
        "keys": {"a": {"changed": 0, "bytes": blobs[0]}, "b": {"changed": 7, "bytes": blobs[1]}},
    }
    assert list(describe(second.cpu().numpy().tobytes())["keys"]) == ["c", "d"]
    found = describe(next(sender.keyframe()))
    assert (found["step"], found["keyframe"], found["keys"]["a"]["changed"]) == (1, True, 40)


@pytest.mark.gpu_only
def test_entries_on_several_devices():
    def spread(state, on_gpu):
        return {key: x.cuda() if key in on_gpu else x for key, x in state.items()}

    trainer = spread(weights(), "ac")
    assert [message.device.type for message in Sender(trainer).step()] == ["cuda", "cpu"]

    def changing(state):
        state.update({key: x.cpu() + 1 for key, x in state.items()})

    follows(trainer, spread(weights(seed=1), "ab"), changing)
