"""Forward mode and torch.func: each call gives the right derivative, or raises."""

import pytest
import torch
from test_autograd import DECODERS, ENCODERS, WRITERS
from torch import func
from torch.autograd import forward_ad

import rle

ops = torch.ops.rle
STEPS, OFFSETS = torch.tensor([2, 1, 0, 3]), torch.tensor([0, 2, 4])
MASK = torch.tensor([[0, 1, 1], [1, 0, 0]])

OPERATORS = {
    "decode": lambda v, s, o: ops.decode(v, s, [2, 3]),
    "decode_sparse": lambda v, s, o: ops.decode_sparse(v, s, [11]),
    "encode": lambda v, s, o: ops.encode(v.repeat_interleave(2), wide=True)[0],
    "encode_sparse": lambda v, s, o: ops.encode_sparse(v, reference=v * (s > 1))[0],
    "RLE": lambda v, s, o: rle.RLE.decode(rle.RLE.encode(v, s), (4,)),
    "item": lambda v, s, o: rle.decode(rle.encode_batch(v.view(2, 2))[1]),
    "split": lambda v, s, o: ops.zero_copy_split(v.view(2, 2), 1)[1],
    "bands": lambda v, s, o: rle.zero_copy_split(v, sizes=[1, 3])[1],
    "crop": lambda v, s, o: rle.center_crop(v, [2]),
    "pad": lambda v, s, o: rle.center_crop(v, [7]),
    "copy": lambda v, s, o: rle.copy_from(torch.empty_like(v), rle.as_tensor(v, copy=True)),
}
CASES = [*((DECODERS, name) for name in DECODERS), *((ENCODERS, name) for name in ENCODERS)]
CASES += [(OPERATORS, name) for name in OPERATORS]


def random(shape, device, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, dtype=torch.float64, generator=generator).to(device)


@pytest.fixture(params=CASES, ids=[name for _, name in CASES])
def linear(request, device):
    """A function that is linear near x, that x, and its matrix, found without any derivative."""
    table, name = request.param

    def function(x):
        if table is ENCODERS:
            return table[name](x.view(2, 3), MASK.to(device)).values
        found = table[name](x, STEPS.to(device), OFFSETS.to(device))
        return torch.cat([y.flatten() for y in (found if isinstance(found, tuple) else [found])])

    x = random(6 if table is ENCODERS else 4, device)
    columns = [function(x + unit) - function(x) for unit in torch.eye(len(x), device=device)]
    return function, x, torch.stack(columns, dim=1)


def tangent_of(function, x, tangent):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, tangent))).tangent


def test_first_order(linear, device):
    function, x, matrix = linear
    tangent = random(x.shape, device, 1)
    torch.testing.assert_close(tangent_of(function, x, tangent), matrix @ tangent)
    with torch.no_grad():
        torch.testing.assert_close(tangent_of(function, x, tangent), matrix @ tangent)
    torch.testing.assert_close(func.jvp(function, (x,), (tangent,))[1], matrix @ tangent)
    torch.testing.assert_close(func.grad(lambda x: function(x).sum())(x), matrix.sum(0))
    torch.testing.assert_close(func.jacrev(function)(x), matrix)
    torch.testing.assert_close(func.jacfwd(function)(x), matrix)


def test_second_order(linear):
    function, x, matrix = linear
    wanted = matrix.T @ torch.diag(6 * function(x)) @ matrix
    for outer in (func.jacfwd, func.jacrev):
        for inner in (func.jacfwd, func.jacrev):
            torch.testing.assert_close(outer(inner(lambda x: function(x).pow(3).sum()))(x), wanted)
    # Here the tangent that goes in has a tangent of its own.
    wanted = torch.diag_embed(2 * matrix)
    found = func.jacfwd(func.jacfwd(lambda x: function(x * x)))(x)
    torch.testing.assert_close(found, wanted)


# The other two read numbers on the host, which vmap forbids.
MAPPABLE = [case for case in CASES if case[1] not in ("item", "RLE")]


@pytest.mark.parametrize("linear", MAPPABLE, indirect=True, ids=[name for _, name in MAPPABLE])
def test_vmap(linear, device):
    function, x, matrix = linear
    xs = random((len(x), 2, 3), device, 1)
    nested = torch.vmap(torch.vmap(function, 1, 1), 2, 2)
    torch.testing.assert_close(nested(xs), torch.einsum("ij,jab->iab", matrix, xs))

    def loss(x):
        return function(x).square().sum() / 2

    rows = xs[:, 0].T.requires_grad_()
    wanted = rows @ matrix.T @ matrix
    torch.testing.assert_close(torch.vmap(func.grad(loss))(rows), wanted)
    torch.testing.assert_close(func.grad(lambda rows: torch.vmap(loss)(rows).sum())(rows), wanted)
    torch.testing.assert_close(torch.autograd.grad(torch.vmap(loss)(rows).sum(), rows)[0], wanted)


def test_the_tangent_of_a_run_is_its_mean(device):
    x = torch.tensor([5.0, 5.0, 7.0], device=device)
    tangent = torch.tensor([1.0, 3.0, 8.0], device=device)
    assert func.jvp(lambda x: rle.decode(rle.encode(x)), (x,), (tangent,))[1].tolist() == [2, 2, 8]
    x = torch.zeros(70_000, dtype=torch.float16, device=device)
    assert tangent_of(lambda x: rle.encode(x).values, x, x + 1).tolist() == [1]


def test_a_tangent_on_one_item_of_a_list(device):
    x = torch.tensor([5.0, 7.0], device=device)
    assert tangent_of(lambda y: rle.encode_batch([x, y]).values, x, x).tolist() == [0, 0, 5, 7]


def test_gradients_reach_tensors_from_outside_a_transform(device):
    weight = torch.tensor([2.0, 3.0], device=device, requires_grad=True)
    lengths = torch.tensor([2, 1], device=device)
    inner = func.grad(lambda x: (rle.decode(weight, lengths) * x).sum())(torch.ones(3).to(device))
    assert torch.autograd.grad(inner.sum(), weight)[0].tolist() == [2, 1]


def test_vmap_over_steps_and_encodings(device):
    values = torch.tensor([7, 5], device=device)
    lengths = torch.tensor([[2, 1], [0, 3]], device=device)
    wanted = [[7, 7, 5], [5, 5, 5]]
    assert torch.vmap(lambda steps: rle.decode(values, steps))(lengths).tolist() == wanted
    runs = torch.vmap(lambda steps: rle.Runs(values, steps, (3,)))(lengths)
    assert torch.vmap(rle.decode)(runs).tolist() == wanted
    assert torch.vmap(lambda one: one.starts)(runs).tolist() == [[0, 2], [0, 0]]

    x = torch.tensor(wanted, device=device).float()
    limits = torch.tensor([6.0, 1.0], device=device)
    sparse = torch.vmap(lambda x, t: rle.encode_sparse(x, threshold=t, capacity=3))(x, limits)
    assert sparse.count.tolist() == [2, 3]
    assert torch.vmap(rle.decode)(sparse).tolist() == [[7, 7, 0], [5, 5, 5]]


def test_vmap_refuses_ragged_results_and_malformed_samples(device):
    x = torch.tensor([[1, 1], [1, 2]], device=device)
    with pytest.raises(ValueError, match=r"samples 0 and 1 give \(1,\) and \(2,\)"):
        torch.vmap(rle.encode)(x)
    with pytest.raises(ValueError, match="samples 0 and 1 give"):
        torch.vmap(lambda steps: rle.decode(x[0], steps))(x)
    with pytest.raises(ValueError, match="lengths of item 1 must sum"):
        torch.vmap(lambda steps: ops.decode(x[0], steps, [2]))(x)
    with pytest.raises(ValueError, match="needs a sample or more"):
        torch.vmap(rle.encode)(x[:0])


def test_vmap_of_int4(device):
    x = torch.tensor([[1, -1], [7, 0]], dtype=torch.int8, device=device)
    try:
        torch.vmap(lambda row: row.view(torch.uint8))(x)
    except RuntimeError:
        pytest.skip("this torch cannot vmap a view of another dtype")
    assert torch.vmap(rle.pack_int4)(x).tolist() == [[0xF1], [0x07]]
    assert torch.vmap(rle.unpack_int4)(rle.pack_int4(x)).equal(x)
    with pytest.raises(ValueError, match="but holds 8"):
        torch.vmap(rle.pack_int4)(x + 1)


def test_vmap_of_masks(device, capfd):
    def measure(dense):
        masks = rle.coco.Masks.from_dense(dense)
        return masks.to_dense(), rle.coco.area(masks), rle.coco.iou(masks, masks)

    x = torch.tensor([[[[1, 0, 0]], [[1, 1, 0]]], [[[0, 1, 0]], [[0, 0, 1]]]], device=device).bool()
    dense, areas, ious = torch.vmap(measure)(x)
    assert dense.equal(x)
    assert (areas.tolist(), ious[:, 0, 1].tolist()) == ([[1, 2], [1, 1]], [0.5, 0])
    assert not capfd.readouterr().err  # Torch's fallback would ask for a bug report.


def test_a_jacobian_costs_the_same_launches_at_any_size(device_work):
    costs = set()
    for size in (50, 150):  # Far fewer or far more change the launches of a scan.
        lengths = torch.full((size,), 2)
        with device_work() as work:
            for jacobian in (func.jacrev, func.jacfwd):
                jacobian(rle.decode)(torch.ones(size), lengths)
        costs.add((work.launches, work.waits))
    assert len(costs) == 1


def direct(name, *rest):
    def write(dst, sparse):
        getattr(ops, name)(dst, *sparse, None, *rest)
        return dst

    return write


DIRECT_WRITERS = [
    direct("_decode_into", None, True, True),
    direct("_update", True, True, None),
    direct("_update", True, False, None),
]
TRANSFORMS = {
    "forward_ad": lambda f, x: tangent_of(f, x, x),
    "jvp": lambda f, x: func.jvp(f, (x,), (x,)),
    "grad": lambda f, x: func.grad(lambda x: f(x).sum())(x),
    "grad of vmap": lambda f, x: func.grad(lambda x: torch.vmap(f)(x[None]).sum())(x),
    "jvp around grad": lambda f, x: func.jvp(
        lambda x: func.grad(lambda y: (f(x) * y).sum())(x.detach()), (x,), (x,)
    ),
    "grad around jvp": lambda f, x: func.grad(
        lambda x: func.jvp(lambda y: f(x) * y, (x.detach(),), (x.detach(),))[1].sum()
    )(x),
}
each_transform = pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
REFUSAL = "is being differentiated|requires grad"


@each_transform
@pytest.mark.parametrize("write", [*WRITERS, *DIRECT_WRITERS])
def test_writing_refuses_to_drop_a_derivative(transform, write):
    x = torch.tensor([1.0, 2.0])
    with pytest.raises(ValueError, match=REFUSAL):
        transform(lambda x: write(torch.zeros_like(x), rle.encode_sparse(x)), x)
    with pytest.raises(ValueError, match=REFUSAL):
        transform(lambda y: write((y * 2)[:], rle.encode_sparse(x)), x)


@pytest.mark.parametrize("write", [*WRITERS, *DIRECT_WRITERS])
def test_writing_constants_inside_a_transform(device, write):
    def function(x):
        return x * write(torch.zeros_like(x.detach()), rle.encode_sparse(x.detach()))

    x = torch.tensor([1.0, 2.0], device=device)
    for jacobian in (func.jacrev, func.jacfwd):
        assert jacobian(function)(x).tolist() == [[1, 0], [0, 2]]


@each_transform
def test_alpha_refuses_to_drop_a_derivative(transform):
    x = torch.tensor([1.0, 2.0])
    with pytest.raises(ValueError, match=REFUSAL):
        transform(lambda y: rle.add_(torch.zeros_like(y), rle.encode_sparse(x), y[0]), x)


@pytest.mark.parametrize("transform", ["forward_ad", "jvp", "grad"])
def test_a_list_of_tensors_refuses_to_drop_a_derivative(transform):
    with pytest.raises(ValueError, match="a list is read as plain numbers"):
        TRANSFORMS[transform](lambda y: rle.copy_from(torch.zeros(2), list(y)), torch.ones(2))


@pytest.mark.parametrize("write", DIRECT_WRITERS)
def test_operators_that_write_keep_autograd_informed(write):
    x, saved = torch.ones(2, requires_grad=True), torch.ones(2)
    product = (x * saved).sum()
    write(saved, rle.encode_sparse(torch.ones(2)))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()
    # A program that was exported under no_grad does this when it runs without.
    written = write(torch.zeros(2), rle.encode_sparse(x))
    assert written.tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="give no gradient"):
        (written + x).sum().backward()


@pytest.mark.parametrize("write", WRITERS)
def test_writing_under_vmap(device, write):
    values = torch.tensor([7, 5], device=device)

    def fill(dst, gaps):
        return write(dst, rle.SparseRuns(values, gaps, (3,)))

    dst = torch.zeros(3, 2, dtype=torch.int64, device=device)
    with pytest.raises(ValueError, match="gaps must not be below -1"):
        torch.vmap(fill, (1, 0))(dst, torch.tensor([[0, 1], [1, -2]], device=device))
    gaps = torch.tensor([[0, 1], [1, 0]], device=device)
    with pytest.raises(ValueError, match="must be mapped over"):
        torch.vmap(fill, (None, 0))(dst[:, 0], gaps)
    assert not dst.any()
    torch.vmap(fill, (1, 0))(dst, gaps)
    assert dst.T.tolist() == [[7, 0, 5], [0, 7, 5]]


@pytest.mark.parametrize("transform", ["forward_ad", "jvp", "grad", "jvp around grad"])
@pytest.mark.parametrize(
    "through_a_blob",
    [
        lambda x: rle.decompress(rle.compress(x)),
        lambda x: rle.decode(rle.decompress(rle.compress(rle.encode(x)))),
        lambda x: ops._compress(x, True, 0).float(),
    ],
)
def test_blobs_refuse_to_drop_a_derivative(transform, through_a_blob):
    with pytest.raises(ValueError, match="a blob holds no derivative"):
        TRANSFORMS[transform](through_a_blob, torch.tensor([1.0, 2.0]))


@pytest.mark.parametrize("transform", ["forward_ad", "jvp", "grad"])
def test_deltas_refuse_to_drop_a_derivative(transform):
    x, old = torch.tensor([1.0, 2.0]), torch.zeros(2)
    delta = rle.diff_state_dict({"w": old}, {"w": x})
    for function in (
        lambda y: rle.diff_state_dict({"w": y}, {"w": old}),
        lambda y: rle.patch_state_dict_({"w": y}, delta),
    ):
        with pytest.raises(ValueError, match="a delta holds no derivative"):
            TRANSFORMS[transform](function, x)
    assert (x.tolist(), old.tolist()) == ([1, 2], [0, 0])


def test_a_patch_of_constants_inside_a_transform():
    new, old = {"w": torch.tensor([1.0, 2.0])}, {"w": torch.zeros(2)}

    def function(x):
        return (x * rle.patch_state_dict_(old, delta)["w"]).sum()

    delta = rle.diff_state_dict(new, old)
    assert func.grad(function)(torch.ones(2)).tolist() == [1, 2]


def test_compressed_saved_tensors_keep_their_tangents():
    def gradient(x):
        with rle.compress_saved_tensors(min_bytes=0) as stats:
            loss = x.relu().pow(3).sum()
        assert stats.stored_bytes < stats.original_bytes
        return torch.autograd.grad(loss, x)[0]

    x = torch.linspace(-9, 1, 4096, requires_grad=True)
    torch.testing.assert_close(tangent_of(gradient, x, torch.ones(4096)), 6 * x.relu())


def test_masks_are_constants_as_comparisons_are(device):
    def function(x):
        masks = rle.coco.Masks.from_dense(x, 0)
        return x * masks[0].to_dense()[0] * rle.coco.area(masks)

    x = torch.tensor([[1.0, -1.0, 2.0]], device=device)
    assert tangent_of(function, x, x).tolist() == [[2, 0, 4]]
    assert func.jvp(function, (x,), (x,))[1].tolist() == [[2, 0, 4]]
    assert func.grad(lambda x: function(x).sum())(x).tolist() == [[2, 0, 2]]


@pytest.mark.compiles
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_forward_mode_inside_a_compiled_function(backend):
    def function(x, tangent):
        return tangent_of(lambda x: rle.decode(rle.encode(x, 4)), x, tangent)

    compiled = torch.compile(function, fullgraph=True, backend=backend)
    assert compiled(torch.tensor([5.0, 5, 7]), torch.tensor([1.0, 3, 8])).tolist() == [2, 2, 8]
