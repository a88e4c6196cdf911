"""Slices, ragged batches, pooling and computing on runs, in traced programs and without waiting."""

import functools
import io

import pytest
import torch
from model_code import FUNCTIONS, UNCHECKED, UNTRACEABLE, columns_of, ctc, labels, sample

import rle


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def as_module(function):
    return type("Module", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()


def with_gradient(function, x):
    x = x.clone().requires_grad_()
    result = function(x)
    return result, torch.autograd.grad((result**2).sum(), x)[0]


@pytest.mark.compiles
@pytest.mark.parametrize("name", FUNCTIONS)
def test_fullgraph(name):
    compiled = torch.compile(FUNCTIONS[name], fullgraph=True, backend="aot_eager")
    for seed in (0, 1):
        x = sample(seed=seed)
        torch.testing.assert_close(with_gradient(compiled, x), with_gradient(FUNCTIONS[name], x))


@pytest.mark.compiles
@pytest.mark.filterwarnings("ignore:The given buffer is not writable")  # torch.export.load in 2.10
@pytest.mark.parametrize("name", FUNCTIONS)
def test_export(name):
    file = io.BytesIO()
    torch.export.save(torch.export.export(as_module(FUNCTIONS[name]), (sample(),)), file)
    loaded, x = torch.export.load(io.BytesIO(file.getvalue())).module(), sample(seed=1)
    torch.testing.assert_close(with_gradient(loaded, x), with_gradient(FUNCTIONS[name], x))


def model(x, ids, durations):
    batch = rle.encode_batch(ids, lengths=durations.clamp(max=ids.shape[1]))
    frames = rle.decode(x, durations, dim=0)
    runs = rle.encode(ids, dim=1)
    return (
        rle.reduce(x, batch, "mean"),
        batch.select(batch.values != 0).values,
        rle.decode(rle.encode(frames, dim=0)),
        rle.decode(
            rle.cat([rle.apply(torch.add, runs, runs), rle.narrow(runs, 1, 2, dim=1), runs], dim=1)
        ),
        rle.encode_sparse(x, topk=x.shape[0]).values,
        rle.encode_batch(ids).positions(),
        rle.decode_padded(x, ids),
        *batch.to_padded(-1),
    )


@pytest.mark.compiles
def test_inductor_with_dynamic_sizes():
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for rows, columns in ((4, 6), (3, 5)):
        x = sample()[:rows, :columns].clone().requires_grad_()
        given = x, labels(x)[:rows, :columns].clone(), torch.arange(rows) * 2
        with torch.compiler.set_stance("default" if rows == 4 else "fail_on_recompile"):
            results = compiled(*given), model(*given)
        torch.testing.assert_close(*results)
        gradients = [torch.autograd.grad(found[0].sum() + found[2].sum(), x) for found in results]
        torch.testing.assert_close(*gradients)


@pytest.mark.compiles
@pytest.mark.filterwarnings("ignore:The .grad attribute")  # From tracing a nested tensor.
def test_results_cross_the_border_of_a_graph():
    def function(runs, batch, jagged, out):
        rle.decode(runs, out=out)
        rle.add_(out, rle.encode_sparse(out, dim=1))
        own = rle.encode_batch(jagged)
        pooled = rle.reduce(jagged, own, "sum")
        return rle.compress(runs), batch.select(batch.values > 0).to("cpu"), own, pooled

    jagged = torch.nested.nested_tensor(list(labels(sample())), layout=torch.jagged)
    given = columns_of(sample()), ctc(sample()), jagged
    outs = torch.empty(4, 8).double(), torch.empty(4, 8).double()
    found = torch.compile(function, fullgraph=True, backend="aot_eager")(*given, outs[0])
    wanted = function(*given, outs[1])
    torch.testing.assert_close(*outs)
    for own, its in zip(found, wanted, strict=True):
        is_batch = isinstance(its, rle.RunsBatch)
        torch.testing.assert_close(*(map(rle.decode, (own, its)) if is_batch else (own, its)))


@pytest.mark.compiles
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_call_keeps_the_checks_whose_results_it_does_not_use(backend):
    batch = rle.encode_batch(torch.tensor([[1, 1, 2, 2], [3, 3, 3, 3]]), lengths=[4, 2])
    short = rle.RunsBatch(batch.values, batch.lengths, batch.offsets, [(4,), (4,)])
    compiled = functools.partial(torch.compile, backend=backend, fullgraph=True)
    with pytest.raises(ValueError, match="at most the padded size, 3"):
        compiled(lambda out: rle.decode(batch, out=out))(torch.zeros(2, 3, dtype=torch.int64))
    with pytest.raises(ValueError, match="must sum to the number of elements"):
        compiled(lambda y: rle.reduce(y, short, "sum"))(torch.ones(2, 4))


@pytest.mark.parametrize("name", [*UNCHECKED, "jagged"])
def test_known_sizes_need_no_wait(device_work, name):
    def jagged(x):
        nested = torch.nested.nested_tensor_from_jagged(x, torch.tensor([0, 1, 4]))
        return rle.encode_batch(nested, capacity=30, check=False).values

    with device_work() as work:
        with_gradient(UNCHECKED.get(name, jagged), sample())
    assert work.launches > 0
    assert (work.waits, work.uploads) == (0, 0)


@pytest.mark.parametrize("name", UNCHECKED)
def test_vmap(name):
    xs = torch.stack([sample(seed=seed) for seed in range(3)])
    wanted = torch.stack([UNCHECKED[name](x) for x in xs])
    torch.testing.assert_close(torch.vmap(UNCHECKED[name])(xs), wanted)


@pytest.mark.parametrize("name", [*FUNCTIONS, "collated"])
def test_the_default_device_is_ignored(name):
    function, x = (FUNCTIONS | UNTRACEABLE)[name], sample()
    with torch.device("meta"):
        found = with_gradient(function, x)
    torch.testing.assert_close(found, with_gradient(function, x))


@pytest.mark.gpu_only
def test_a_cuda_graph_holds_a_step():
    x = sample("cuda")
    ids, lengths = labels(x), torch.tensor([5, 0, 6, 2], device="cuda")

    def step():
        batch = rle.encode_batch(ids, lengths=lengths, capacity=24, check=False)
        return (
            batch.select(batch.values != 0, capacity=24, check=False).values,
            rle.reduce(x, batch, "mean", check=False),
            rle.decode(rle.encode(x, 6, dim=1, check=False), check=False),
            *rle.encode_sparse(x, topk=5),
        )

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = step()
    for tensor in (x, ids, lengths):
        tensor.copy_(tensor.flip(0))
    graph.replay()
    torch.testing.assert_close(found, step())
