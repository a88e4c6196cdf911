"""Every call with every dtype gives the right bits, or an error that names the dtype.

Inputs and answers are written as small uint8 codes. Only views turn them into the dtype, since
torch's own kernels lack some dtypes.
"""

import contextlib
import importlib.util

import oracle
import pytest
import samples
import torch
from modes import deterministic
from producers import OnlyDLPack
from torch.utils.data import default_collate

import rle
from rle import coco

SCALE, PAIR = torch.float8_e8m0fnu, torch.float4_e2m1fn_x2
ALL = {*samples.DTYPES, SCALE, PAIR}
INTEGERS, FLOATS, COMPLEX = set(samples.INTEGERS), set(samples.FLOATS), set(samples.COMPLEX)
BYTE_FLOATS = {*samples.FLOAT8S, SCALE, PAIR}
INEXACT = FLOATS | BYTE_FLOATS | COMPLEX
REAL = ALL - COMPLEX - {PAIR}

X = torch.tensor([[0, 1, 1, 2], [0, 1, 1, 2], [0, 0, 0, 0], [0, 3, 3, 1]], dtype=torch.uint8)
Y, ZERO, KEPT = X.flip(0) + 1, torch.zeros_like(X), int(X.count_nonzero())
WIDE = (X + 1).repeat(16, 16)  # Torch has a kernel of its own for transposing this much.
FIXED = {"capacity": 20, "check": False}


class Maker:
    """Makes tensors of one dtype and device, which order as their codes do."""

    def __init__(self, dtype, device):
        self.dtype, self.device = dtype, device

    def __call__(self, codes):
        if self.dtype == torch.bool:
            return self.plain(codes != 0)
        flat = (codes * 0x11).flatten().repeat_interleave(self.dtype.itemsize)
        padded = self.plain(torch.cat([flat, flat.new_zeros(16)]))  # An empty one has no view.
        return padded.view(self.dtype)[: codes.numel()].view(codes.shape)

    def plain(self, data):
        return torch.as_tensor(data).to(self.device)

    def numbers(self, *items):
        """Of the dtype, if that holds integers."""
        codes = torch.tensor(items, dtype=torch.uint8)
        return self.plain(codes.to(self.dtype)) if self.dtype in INTEGERS else self(codes)


class MisalignedMaker(Maker):
    """Its tensors begin so many bytes past a multiple of 16, as `frombuffer` allows."""

    def __init__(self, dtype, offset, conjugates):
        super().__init__(dtype, torch.device("cpu"))
        self.offset, self.conjugates = offset, conjugates

    def __call__(self, codes):
        aligned = super().__call__(codes)
        if aligned.numel() == 0:
            return aligned
        stored = aligned.conj().resolve_conj() if self.conjugates else aligned
        memory = torch.zeros(self.offset + 2 * aligned.nbytes, dtype=torch.uint8)
        rows = memory[self.offset :].view(aligned.numel(), 2, -1)
        rows[:, 0] = stored.flatten().view(torch.uint8).view(aligned.numel(), -1)
        # With a stride, torch copies element by element.
        moved = torch.frombuffer(memory.numpy(), dtype=self.dtype, offset=self.offset)[::2]
        return (moved.conj() if self.conjugates else moved).view(codes.shape)


def runs(t, codes=X, **options):
    return rle.encode(t(codes), **options)


def sparse(t, codes=X, **options):
    return rle.encode_sparse(t(codes), **options)


def singles(t, values, dim=None):
    """Runs of one element or slice each."""
    lengths = t.plain([1] * values.shape[dim or 0])
    return rle.Runs(values, lengths, values.shape, dim=dim)


def columns(t, *parts):
    return default_collate([runs(t, part, dim=1) for part in parts])


def coo(t, codes, coalesced=True):
    indices = t.plain(codes.nonzero().t())
    make = torch.ops.aten._sparse_coo_tensor_unsafe
    return make(indices, t(codes[codes != 0]), codes.shape, is_coalesced=coalesced)


def patched(old, new, **options):
    return rle.patch_state_dict_(old, rle.diff_state_dict(new, old, **options))


def overlapping(x):
    return {"top": x[:3], "bottom": x[1:], "whole": x}


def with_extra_state(x):
    class Module(torch.nn.Module):
        def get_extra_state(self):
            return self.held

        def set_extra_state(self, state):
            self.held = state

    module = Module()
    module.held = x
    return module


def patched_extra_state(old, new):
    worker = with_extra_state(old)
    delta = rle.diff_state_dict(with_extra_state(new).state_dict(), worker.state_dict())
    return rle.patch_state_dict_(worker, delta).held


def synced(t):
    trainer, worker = {"w": t(X).t()}, {"w": t(ZERO)}
    sender, receiver = rle.sync.Sender(trainer), rle.sync.Receiver(worker)
    assert [receiver.apply_(message) for message in sender.keyframe()] == [True]
    trainer["w"] = t(Y)
    assert [receiver.apply_(message) for message in sender.step()] == [True]
    return worker["w"]


class Save(torch.autograd.Function):
    @staticmethod
    def forward(ctx, anchor, kept):
        ctx.save_for_backward(kept)
        return anchor.clone()


def saved(x):
    with rle.compress_saved_tensors(min_bytes=0) as stats:
        result = Save.apply(torch.ones(1, requires_grad=True), x)
    assert stats.stored_bytes < stats.original_bytes
    del x  # The blob is read only once the tensor is gone.
    return result.grad_fn.saved_tensors[0]


def masks(t, codes=X):
    return coco.Masks.from_dense(t.plain(codes != 0).view(-1, 1, 4))


def pooled(t, op):
    return rle.reduce(t(Y).t(), singles(t, t.plain(X), 0), op)


def mapped_patch(t):
    dst, gaps = t(ZERO), t.plain([0] * 4)
    torch.vmap(lambda row, new: rle.patch_(row, rle.SparseRuns(new, gaps, [4])))(dst, t(Y))
    return dst


def through_numpy(t):
    array = rle.to_numpy(t(X).t(), raw=True)
    return torch.from_numpy(array.copy().view("u1")).view(t.dtype)


def through_arrow(t):
    return rle.decode(rle.Runs.from_arrow(runs(t).to_arrow()))


def gradient(t, function, weights, codes=X):
    x = t(codes).requires_grad_()
    return torch.autograd.grad(function(x), x, t(weights))[0]


def tangent(t, function):
    return torch.func.jvp(function, (t(X),), (t(Y),))[1]


def padded(codes):
    return torch.nn.functional.pad(codes, (1, 1, 1, 1))


def pair(codes, dim):
    return torch.cat([codes, codes], dim)


# Each has a call, what it must give, and the dtypes that it takes if those are not all. An answer
# of uint8 holds codes.
CALLS = {
    "encode": (lambda t: rle.decode(rle.encode(t(X).t())), X.t()),
    "encode, capacity": (lambda t: rle.decode(runs(t, **FIXED), check=False), X),
    "encode, dim": (lambda t: rle.decode(runs(t, dim=1, capacity=5), out=t(Y).t()), X),
    "decode, parts": (lambda t: rle.decode(*runs(t), t(Y)), X),
    "decode, lengths": (lambda t: rle.decode(t.plain([True]), t.numbers(2)), [True] * 2, INTEGERS),
    "sparse": (lambda t: rle.decode(sparse(t)), X),
    "sparse, dim": (lambda t: rle.decode(sparse(t, dim=1, exact=True, **FIXED)), X),
    "sparse, mask": (lambda t: rle.decode(sparse(t, Y, mask=t(X))), Y * (X != 0)),
    "sparse, threshold": (
        lambda t: rle.decode(sparse(t, threshold=0)),
        X,
        FLOATS | set(samples.FLOAT8S),
    ),
    "topk": (lambda t: rle.decode(sparse(t, topk=KEPT, capacity=20)), X, ALL - {PAIR}),
    "topk, full": (lambda t: rle.decode(sparse(t, topk=KEPT, capacity=KEPT)), X, ALL - {PAIR}),
    "topk, dim": (lambda t: rle.decode(sparse(t, topk=KEPT, dim=1)), X, ALL - {PAIR}),
    "batch": (lambda t: rle.decode(rle.encode_batch(t(X), **FIXED)), X),
    "batch, list": (lambda t: rle.decode(rle.encode_sparse_batch([t(X[:0]), t(Y)]))[1], Y),
    "decode_padded": (lambda t: rle.decode_padded(*rle.encode_batch(t(X)).to_padded(0, 4)), X),
    "to_padded, fill": (
        lambda t: rle.decode_padded(*rle.encode_batch(t(X)).to_padded(1)),
        X,
        ALL - {PAIR},
    ),
    "decode_sparse": (lambda t: rle.decode_sparse(*sparse(t), X.shape), X),
    "batch, padded": (
        lambda t: rle.decode(rle.encode_batch(t(Y), lengths=t.plain([4, 4, 0, 4])), out=t(X)),
        Y * torch.tensor([[1], [1], [0], [1]], dtype=torch.uint8),
    ),
    "batch, item": (lambda t: rle.decode(rle.encode_batch(t(X))[3]), X[3]),
    "collate": (lambda t: rle.decode(default_collate([sparse(t, ZERO), sparse(t)]))[1], X),
    "collate, dim": (lambda t: rle.decode(columns(t, X, Y)), torch.stack([X, Y])),
    "collate, out": (
        lambda t: rle.decode(columns(t, X, Y), out=t(torch.stack([ZERO] * 2)).mT),
        torch.stack([X, Y]),
    ),
    "collate, list": (lambda t: rle.decode(columns(t, X[:, :3], Y))[1], Y),
    "patch_": (lambda t: rle.patch_(t(ZERO), sparse(t, reference=t(ZERO))), X),
    "patch_, dim": (lambda t: rle.patch_(t(WIDE * 0), sparse(t, WIDE, dim=1)), WIDE),
    "add_": (lambda t: rle.add_(t(ZERO), sparse(t, dim=1)), X, ALL - BYTE_FLOATS),
    "select": (lambda t: rle.decode(singles(t, t(X), 1).select(t.plain(X[0] > 0))), X[:, 1:]),
    "narrow": (lambda t: rle.decode(rle.narrow(runs(t, dim=1), 1, 2)), X[1:3]),
    "cat": (lambda t: rle.decode(rle.cat([runs(t), runs(t, X[:0]), runs(t)])), pair(X, 0)),
    "cat, dim": (lambda t: rle.decode(rle.cat([runs(t, dim=1)] * 2, dim=1)), pair(X, 1)),
    "cat, across": (lambda t: rle.decode(rle.cat([sparse(t, dim=0)] * 2, dim=1)), pair(X, 1)),
    "cat, lengths": (
        lambda t: rle.decode(
            rle.cat([rle.Runs(t.plain([True])[:n], t.numbers(1)[:n], [n]) for n in (0, 1)])
        ),
        [True],
        INTEGERS,
    ),
    "take": (
        lambda t: rle.take(singles(t, t(WIDE).t(), 0), t.plain([3, 64])),
        WIDE[[3, 0], [0, 1]],
    ),
    "take, index": (lambda t: rle.take(rle.encode(t.plain([4, 5])), t.numbers(1)), [5], INTEGERS),
    "apply": (lambda t: rle.decode(rle.apply(lambda _, b: b, runs(t), runs(t, Y))), Y),
    "sum": (lambda t: pooled(t, "sum").to(t.dtype), Y.t(), ALL - BYTE_FLOATS),
    "mean": (lambda t: pooled(t, "mean"), Y.t(), FLOATS | COMPLEX),
    "amax, list": (
        lambda t: rle.reduce(
            [t(X[:0]), t(Y).t()], rle.encode_batch([t(X[0, :0]), t(X[2])]), "amax"
        ),
        Y.amax(1)[None],
        ALL - BYTE_FLOATS - COMPLEX,
    ),
    "RLE": (
        lambda t: rle.RLE.decode((rle.RLE.encode(t(WIDE), t(WIDE))[0], t(WIDE).t()), WIDE.shape),
        WIDE.t(),
    ),
    "to": (lambda t: rle.decode(runs(t).to("cpu").to(t.device)), X),
    "vmap, encode": (
        lambda t: torch.vmap(lambda row: rle.decode(rle.encode(row, 4)))(t(X)),
        X,
    ),
    "vmap, decode": (lambda t: torch.vmap(rle.decode, (1, None))(t(X), t.plain([1] * 4)), X.t()),
    "vmap, cat": (
        lambda t: torch.vmap(lambda row: rle.center_crop(row, [6]))(t(X)),
        padded(X)[1:-1],
    ),
    "vmap, patch_": (mapped_patch, Y),
    "compress": (lambda t: rle.decompress(rle.compress(t(X).t())), X.t()),
    "compress, level": (lambda t: rle.decompress(rle.compress(t(X), level=1)), X),
    "compress, dim": (lambda t: rle.decode(rle.decompress(rle.compress(runs(t, dim=1)))), X),
    "delta": (lambda t: patched({"w": t(X).t()}, {"w": t(Y)})["w"], Y),
    "delta, overlap": (lambda t: patched(overlapping(t(X)), overlapping(t(Y)))["whole"], Y),
    "delta, extra state": (lambda t: patched_extra_state(t(X), t(Y)), Y),
    "sync": (synced, Y),
    "saved tensors": (lambda t: saved(t(WIDE[:16] * 0)[:, 1:]), WIDE[:16, 1:] * 0),
    "as_tensor": (lambda t: rle.as_tensor(OnlyDLPack(t(X).t()), copy=True), X.t()),
    "as_tensor, empty": (lambda t: rle.as_tensor(OnlyDLPack(t(X[:0]))), X[:0]),
    "to_numpy": (through_numpy, X.t()),
    "copy_from": (lambda t: rle.copy_from(t(WIDE * 0), t(WIDE).t()), WIDE.t()),
    "copy_from, empty list": (lambda t: rle.copy_from(t(X[:0]), []), X[:0]),
    "copy_from, converting": (
        lambda t: rle.copy_from(t.plain(ZERO.bool()), t(Y)),
        Y != 0,
        REAL,
    ),
    "zero_copy_split": (lambda t: rle.zero_copy_split(t(X), 1)[1], X[:, 1]),
    "center_crop": (lambda t: rle.center_crop(t(X).t(), [2, 6]), padded(X.t())[2:-2]),
    "pack_int4": (lambda t: rle.pack_int4(t(ZERO)).any(), False, {torch.int8, torch.uint8}),
    "unpack_int4": (lambda t: rle.unpack_int4(t(ZERO)).any(), False, {torch.uint8}),
    "from_dense": (lambda t: coco.Masks.from_dense(t(X), t(X)[0, 0]).to_dense()[0], X != 0, REAL),
    "from_labels": (
        lambda t: (made := coco.Masks.from_labels(t(X)))[0].to_labels(made[1].to(t(X).dtype)),
        X,
        INTEGERS | {torch.bool},
    ),
    "to_labels, no masks": (
        lambda t: masks(t)[:0].to_labels(t(X[0, :0])),
        ZERO[:1],
        INTEGERS | {torch.bool},
    ),
    "iscrowd": (lambda t: coco.iou(masks(t, X[0]), masks(t, Y[0]), t(Y[0, :1])), [[1]], REAL),
    "nms": (lambda t: coco.nms(masks(t, X[:2]), t(X[0, :2]), 0.5), [1], REAL),
    "gradient, sparse": (
        lambda t: gradient(t, lambda x: rle.decode(rle.encode_sparse(x)), Y),
        Y * (X != 0),
        INEXACT,
    ),
    "gradient, center_crop": (
        lambda t: gradient(t, lambda x: rle.center_crop(x, [2, 6]), padded(Y)[2:-2]),
        padded(Y[1:-1])[:, 1:-1],
        INEXACT,
    ),
    "gradient, topk": (
        lambda t: gradient(t, lambda x: rle.decode(rle.encode_sparse(x, topk=KEPT, **FIXED)), Y),
        Y * (X != 0),
        INEXACT - {PAIR},
    ),
    "gradient, decode": (
        lambda t: gradient(t, lambda x: rle.decode(singles(t, x)), Y[0], X[0]),
        Y[0],
        INEXACT - {PAIR},
    ),
    "gradient, encode": (
        lambda t: gradient(t, lambda x: rle.encode(x).values, Y[0, :2], X[0, :2]),
        Y[0, :2],
        INEXACT - {PAIR},
    ),
    "gradient, cat": (
        lambda t: gradient(
            t,
            lambda x: rle.decode(
                rle.cat([sparse(t, ZERO, dim=1), rle.encode_sparse(x, dim=1)], dim=1)
            ),
            pair(Y, 1),
            Y,
        ),
        Y,
        INEXACT - {PAIR},
    ),
    "tangent, center_crop": (
        lambda t: tangent(t, lambda x: rle.center_crop(x, [6, 6])),
        padded(Y),
        INEXACT,
    ),
}
if importlib.util.find_spec("pyarrow"):
    CALLS["arrow"] = through_arrow, X.flatten(), ALL - BYTE_FLOATS - COMPLEX - {torch.bfloat16}

# In deterministic mode, torch cannot make a sparse tensor of float4.
COO_CALLS = {
    "to_sparse_coo": (lambda t: sparse(t, Y, dim=1).to_sparse_coo().values(), Y.flatten()),
    "from_sparse_coo": (lambda t: rle.decode(rle.SparseRuns.from_sparse_coo(coo(t, X), dim=1)), X),
    "from_sparse_coo, uncoalesced": (
        lambda t: rle.decode(rle.SparseRuns.from_sparse_coo(coo(t, X, coalesced=False))),
        X,
        ALL - {PAIR},
    ),
}


@contextlib.contextmanager
def in_modes(t):
    """Autocast is to the half type that the tensors lack."""
    half = torch.float16 if t.dtype == torch.bfloat16 else torch.bfloat16
    with torch.autocast(t.device.type, half), deterministic():
        yield


def check(t, mode, call, wanted, dtypes=ALL):
    if t.dtype not in dtypes:
        name = str(t.dtype).removeprefix("torch.")
        with mode(t), pytest.raises((TypeError, ValueError), match=name):
            call(t)
        return
    with mode(t):
        found = call(t)
    if isinstance(wanted, torch.Tensor) and wanted.dtype == torch.uint8:
        oracle.assert_same_bits(found, t(wanted))
    else:
        assert found.tolist() == torch.as_tensor(wanted).tolist()


@pytest.mark.parametrize("mode", [contextlib.nullcontext, in_modes], ids=["plain", "modes"])
@pytest.mark.parametrize("dtype", sorted(ALL, key=str), ids=str)
def test_every_call(device, dtype, mode):
    t = Maker(dtype, device)
    has_coo = dtype != PAIR or mode is not in_modes
    # In that mode, torch 2.10 cannot stack float4 either, and its vmap cannot view it as bytes.
    has_vmap = has_coo or rle._torch.vmap_views_dtypes
    failures = []
    for name, row in (CALLS | COO_CALLS if has_coo else CALLS).items():
        if name.startswith(("gradient", "tangent")) and dtype not in INEXACT:
            continue
        if name.startswith("vmap") and not has_vmap:
            continue
        try:
            check(t, mode, *row)
        except (Exception, pytest.fail.Exception) as error:
            failures.append(f"{name}: {error!r}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize(
    ("dtype", "offset", "conjugates"),
    [
        (torch.complex128, 1, False),
        (torch.complex128, 8, False),
        (torch.complex128, 8, True),
        (torch.complex64, 4, False),
        (torch.int64, 1, False),
    ],
    ids=str,
)
def test_every_call_on_misaligned_memory(dtype, offset, conjugates):
    t = MisalignedMaker(dtype, offset, conjugates)
    failures = []
    for name, row in (CALLS | COO_CALLS).items():
        if name.startswith(("gradient", "tangent")) and dtype not in INEXACT:
            continue
        if conjugates and name in ("sync", "saved tensors", "as_tensor"):  # They take no lazy view.
            continue
        try:
            check(t, contextlib.nullcontext, *row)
        except (Exception, pytest.fail.Exception) as error:
            if "multiple of its element size" not in str(error):  # A destination is refused.
                failures.append(f"{name}: {error!r}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint64, *samples.FLOAT8S, SCALE], ids=str)
def test_duplicates_are_summed_where_torch_cannot_add(device, dtype):
    values = torch.tensor([2.0, 8.0, 2.0]).to(dtype).to(device)
    indices = torch.tensor([[1, 0, 1]], device=device)
    twice = torch.ops.aten._sparse_coo_tensor_unsafe(indices, values, [2])
    found = rle.SparseRuns.from_sparse_coo(twice).values
    assert (found.dtype, found.tolist()) == (dtype, [8, 4])


@pytest.mark.parametrize("dtype", [torch.float8_e5m2, SCALE], ids=str)
def test_gradients_pass_through_vmap(device, dtype):
    t = Maker(dtype, device)
    for function in (
        torch.vmap(lambda row: rle.center_crop(row, [6])),
        torch.vmap(lambda row: rle.decode(rle.SparseRuns(row, t.plain([1, 0, 0, 0]), [6], 4))),
    ):
        weights = padded(Y)[1:-1]
        oracle.assert_same_bits(gradient(t, function, weights), t(Y))
        oracle.assert_same_bits(torch.func.vjp(function, t(X))[1](t(weights))[0], t(Y))


@pytest.mark.parametrize("dtype", [SCALE, PAIR], ids=str)
def test_a_move_has_a_second_derivative(device, dtype):
    t = Maker(dtype, device)
    x, weights = t(X).requires_grad_(), t(padded(Y)).requires_grad_()
    (first,) = torch.autograd.grad(rle.center_crop(x, [6, 6]), x, weights, create_graph=True)
    oracle.assert_same_bits(torch.autograd.grad(first, weights, t(X))[0], t(padded(X)))


@pytest.mark.compiles
@pytest.mark.parametrize("dtype", [torch.float16, torch.uint16, SCALE], ids=str)
def test_compiled_moves(device, dtype):
    def function(x):
        return rle.center_crop(rle.encode_sparse(x, topk=16, capacity=18).values, [20])

    torch.compiler.reset()
    t = Maker(dtype, device)
    x, pad = t(Y).requires_grad_(dtype in INEXACT), torch.nn.functional.pad
    with in_modes(t):
        found = torch.compile(function, backend="aot_eager", fullgraph=True)(x)
    oracle.assert_same_bits(found, t(pad(Y.flatten(), (1, 3))))
    if x.requires_grad:
        (grad,) = torch.autograd.grad(found, x, t(pad(X.flatten(), (1, 3), value=2)))
        oracle.assert_same_bits(grad, t(X))


@pytest.mark.compiles
def test_an_exported_move_keeps_its_gradient():
    class Pad(torch.nn.Module):
        def forward(self, x):
            return rle.center_crop(x, [6, 6])

    t = Maker(torch.float8_e5m2, "cpu")
    program = torch.export.export(Pad(), (t(X),)).module()
    oracle.assert_same_bits(gradient(t, program, padded(Y)), t(Y))
