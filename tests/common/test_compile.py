"""torch.compile and torch.export."""

import io

import pytest
import torch
from torch.utils import _pytree as pytree

import rle

pytestmark = pytest.mark.compiles


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def sample(size, device, requires_grad=False):
    x = torch.arange(size * 6, device=device).view(size, 6) // 4 % 3
    return x.float().requires_grad_(requires_grad)


def round_trips(x):
    runs = rle.encode(x)
    values, lengths = runs
    sparse = rle.encode_sparse(x, threshold=1.5)
    return (
        rle.decode(rle.Runs(values * 2, lengths, x.shape))
        + rle.decode(sparse)
        + rle.decode(rle.encode_sparse(x, x < 2, capacity=64, check=False), check=False)
        + rle.decode(rle.encode_batch(x))
    ), rle.decode(values, lengths)


def test_inductor_with_dynamic_shapes_and_gradients(device):
    compiled = torch.compile(round_trips, fullgraph=True, dynamic=True)
    for size in (3, 5, 8):
        x = sample(size, device, requires_grad=True)
        with torch.compiler.set_stance("default" if size == 3 else "fail_on_recompile"):
            found = compiled(x)
        wanted = round_trips(x)
        torch.testing.assert_close(found, wanted)
        gradients = [torch.autograd.grad(y.square().sum(), x) for y, _ in (found, wanted)]
        torch.testing.assert_close(*gradients)


def test_compiled_functions_take_and_return_encodings(device):
    x = sample(3, device)
    encode = torch.compile(rle.encode_sparse, fullgraph=True, backend="aot_eager")
    decode = torch.compile(rle.decode, fullgraph=True, backend="aot_eager")
    assert encode(x).gaps.dtype == torch.int32
    assert torch.equal(decode(encode(x)), x)
    assert torch.equal(decode(rle.encode_batch([x, x[0]]))[1], x[0])


def parts(x):
    return (
        rle.encode(x, 64).starts,
        rle.encode_sparse(x, capacity=64).indices,
        rle.encode_sparse(x).to(x.device).indices,
        rle.encode_batch(x[None])[0],
        rle.encode_sparse_batch(x)[-1],
        rle.compress(rle.encode(x, 64)),
        rle.compress(x.repeat(99, 1), level=1),
        rle.encode(x).nbytes + rle.encode_batch(x).nbytes + rle.coco.Masks.from_dense(x).nbytes,
        rle.RLE.decode(rle.RLE.encode(x, x > 1), x.shape),
    )


def suppression(x):
    masks = rle.coco.Masks.from_dense(x.view(-1, 1, 2, 3), 0.5)
    large = rle.coco.area(masks) > 2
    kept = masks[large][rle.coco.nms(masks[large], x.sum(1)[large], 0.4)]
    ious = rle.coco.iou([masks[-1], masks[1:]], masks[[1, 0]], [0, 1])
    return kept, kept.to_dense(), rle.coco.bbox(kept), ious


def assert_same(found, wanted):
    assert pytree.tree_structure(found) == pytree.tree_structure(wanted)
    torch.testing.assert_close(pytree.tree_leaves(found), pytree.tree_leaves(wanted))


@pytest.mark.parametrize("function", [parts, suppression])
def test_positions_items_and_masks_in_one_graph(device, function):
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    for size in (5, 7):
        with torch.compiler.set_stance("default" if size == 5 else "fail_on_recompile"):
            assert_same(compiled(sample(size, device)), function(sample(size, device)))


ONES = torch.ones(2)


def two_masks():
    return rle.coco.Masks.from_dense(ONES.view(2, 1, 1))


@pytest.mark.parametrize(
    ("function", "bad", "message"),
    [
        (lambda t: rle.Runs(ONES, t, (3,)).starts, [-5, 8], "lengths must not be negative"),
        (lambda t: rle.encode(t, 1, check=False).starts, [1, 2], "cut off"),
        (lambda t: rle.RunsBatch(ONES, t[1:], t, (2, 1))[0], [0, 1, 1], "offsets must rise"),
        (lambda t: rle.coco.nms(two_masks(), t, 0.5), [1, torch.nan], "must not be NaN"),
        (lambda t: rle.RLE.decode((t, ONES), (3,)), [0, 0, 2], "counts must end in"),
        (lambda t: two_masks()[t], [-3, 0], "out of range"),
    ],
)
def test_compiled_calls_keep_their_checks(function, bad, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        torch.compile(function, fullgraph=True, backend="aot_eager")(torch.tensor(bad))


def test_a_compiled_round_trip_whose_sum_overflows_half(device):
    x = torch.zeros(256, 256, dtype=torch.float16, device=device, requires_grad=True)
    y = torch.compile(lambda x: rle.decode(rle.encode(x)), fullgraph=True, backend="aot_eager")(x)
    y.backward(torch.ones_like(x))
    assert (x.grad == 1).all()


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # Dynamo probes it at a graph break.
def test_gradients_across_graph_breaks():
    def step(x):
        runs = rle.encode(x)  # Without fullgraph, a size that depends on data breaks the graph.
        rle.decode(*runs).square().sum().backward()
        return torch.vmap(lambda values: rle.decode(values, runs.lengths))(x.detach().view(-1, 2))

    x = torch.tensor([5.0, 5.0, 7.0, 7.0], requires_grad=True)
    assert torch.compile(step, backend="aot_eager")(x).tolist() == [[5] * 4, [7] * 4]
    assert x.grad.tolist() == [10, 10, 14, 14]


def test_compiled_writes(device):
    def update(dst, out, x):
        sparse = rle.encode_sparse(x)
        rle.add_(dst[1:], sparse, alpha=0.5)
        rle.patch_(out, sparse)
        rle.decode(rle.encode(x[0]), out=dst[0])

    x = sample(3, device)
    found, wanted = ([torch.ones(4, 6, device=device), torch.ones_like(x)] for _ in range(2))
    torch.compile(update, fullgraph=True)(*found, x)
    update(*wanted, x)
    torch.testing.assert_close(found, wanted)


def first_masks(x):
    return rle.coco.Masks.from_dense(x.view(-1, 2, 3))[0], rle.encode_batch(x)[0].starts


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.filterwarnings("ignore:The given buffer is not writable")  # torch.export.load in 2.10
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    "function", [round_trips, rle.encode, rle.encode_sparse, rle.encode_batch, first_masks]
)
def test_export_with_a_dynamic_size(device, function, strict):
    program = torch.export.export(
        Calls(function),
        (sample(3, device),),
        dynamic_shapes=({0: torch.export.Dim("rows")},),
        strict=strict,
    )
    file = io.BytesIO()
    torch.export.save(program, file)
    x = sample(7, device)
    found, wanted = torch.export.load(file).module()(x), function(x)
    assert type(found) is type(wanted)
    torch.testing.assert_close(pytree.tree_leaves(found), pytree.tree_leaves(wanted))


def test_export_takes_an_encoding(device):
    x = sample(3, device)
    program = torch.export.export(Calls(rle.decode), (rle.encode(x),))
    assert torch.equal(program.module()(rle.encode(x + 1)), x + 1)
