"""compress_saved_tensors around and inside compiled models, and beside CUDA graphs."""

import copy
import sys
import types

import pytest
import torch
from saving import Save, attempts, compare_gradients, mlp, mostly_zero
from torch import nn

import rle
from rle._blobs._graph_pools import GraphPools

pytestmark = [
    pytest.mark.compiles,
    pytest.mark.filterwarnings("ignore:The .grad attribute"),  # Dynamo's own, after a graph break.
]

HIDDEN_BYTES = 8 * 16 * 256 * 4


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.manual_seed(0)
    torch.compiler.reset()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(16, 256), nn.Linear(256, 16)

    def forward(self, x):
        return self.down(self.up(x).relu())


class Recurrent(nn.Module):
    """Dynamo compiles the blocks, and leaves the LSTM between them to eager mode."""

    def __init__(self):
        super().__init__()
        self.before, self.lstm, self.after = Block(), nn.LSTM(16, 16), Block()

    def forward(self, x):
        return self.after(self.lstm(self.before(x))[0]).sum()


def around(compiler, model, x):
    with rle.compress_saved_tensors():
        loss = compiler(model)(x)
    loss.backward()


def inside(compiler, model, x):
    def forward():
        with rle.compress_saved_tensors():
            return model(x)

    compiler(forward)().backward()


def inside_with_the_backward_pass(compiler, model, x):
    def step():
        with rle.compress_saved_tensors():
            model(x).backward()

    compiler(step)()


def as_a_decorator(compiler, model, x):
    compiler(rle.compress_saved_tensors()(model.forward))(x).backward()


@pytest.mark.parametrize("step", [around, inside, inside_with_the_backward_pass, as_a_decorator])
def test_a_model_with_a_graph_break(step):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    model, x = Recurrent(), torch.randn(8, 16, 16)
    expected = torch.autograd.grad(model(x), list(model.parameters()))
    for _ in range(2):
        model.zero_grad()
        with attempts() as tried:
            step(lambda function: torch.compile(function, backend=backend), model, x)
        assert tried.count(HIDDEN_BYTES) == 2
        torch.testing.assert_close(tuple(each.grad for each in model.parameters()), expected)
    assert len(graphs) == 2  # One for each block, and none for rle's own code.


def test_compiled_autograd_leaves_the_hooks_out_of_its_graphs():
    x = torch.randn(20_000, requires_grad=True)
    with rle.compress_saved_tensors() as stats:
        loss = x.relu().sum()
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda: loss.backward(), backend="eager")()
    assert stats.stored_bytes < stats.original_bytes
    assert torch.equal(x.grad, (x > 0).float())


def test_inside_a_full_graph_the_error_names_the_cause():
    def forward(x):
        with rle.compress_saved_tensors():
            return x.relu()

    with pytest.raises(RuntimeError, match="compress_saved_tensors"):
        torch.compile(forward, backend="eager", fullgraph=True)(torch.ones(1))


def test_around_a_full_graph_pruned_weights_get_no_blob():
    model, batch = mlp(), torch.randn(64, 32)
    with torch.no_grad():
        model[2].weight[:, 64:] = 0
    run = torch.compile(lambda twin: twin(batch).sum(), backend="aot_eager", fullgraph=True)
    with attempts() as tried:
        stats = compare_gradients(model, run)
    assert tried == [64 * 256 * 4] * 2
    assert stats.stored_bytes < stats.original_bytes < model[2].weight.nbytes


def test_the_outputs_of_a_graph_tree_are_found_by_address(monkeypatch):
    """With torch's own classes, as far as they work without a GPU."""
    from torch._inductor import cudagraph_trees as trees

    def node(parent, *outputs):
        made = object.__new__(trees.CUDAWarmupNode)
        made.parent, made.outputs_weakrefs = parent, [None, *map(trees.map_to_ref, outputs)]
        return made

    first, second, other = (torch.zeros(9) for _ in range(3))
    pools = GraphPools()

    def held():
        return [pools.hold(x.untyped_storage(), 0) for x in (first, second, other)]

    container = trees.get_container(0)
    monkeypatch.setattr(container, "tree_manager", None)
    assert held() == [False] * 3
    container.tree_manager = manager = types.SimpleNamespace(current_node=None)
    assert held() == [False] * 3
    manager.current_node = node(None, first)
    assert held() == [True, False, False]
    manager.current_node = node(manager.current_node, second)
    assert held() == [True, True, False]
    monkeypatch.delitem(sys.modules, trees.__name__)
    assert held() == [False] * 3


class Masked(nn.Module):
    """Saves a sparse buffer, a sparse input and a sparse activation."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(8192))
        self.register_buffer("mask", mostly_zero(8192))

    def forward(self, x):
        return ((x * self.weight * self.mask).cumsum(0).relu().cumsum(0) * self.mask).sum(0)


@pytest.mark.gpu_only
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")  # The tree begins with such a one.
def test_reduce_overhead_keeps_its_graphs_and_eager_code_beside_it_is_compressed(device):
    from torch._inductor import cudagraph_trees as trees

    model = Masked().to(device)
    twin, compiled = copy.deepcopy(model), torch.compile(model, mode="reduce-overhead")
    offset, garbage = torch.randn(8192, device=device), []

    def loss_of(run, x):
        return (run(x) + offset).relu().sum()

    for _ in range(5):
        x = mostly_zero(2, 8192, device=device)
        model.zero_grad()
        with attempts() as tried, rle.compress_saved_tensors():
            loss = loss_of(compiled, x)
        garbage.append(torch.empty_like(x))  # Anything that is restored gets a new address.
        loss.backward()
        assert tried == [offset.nbytes]
        (expected,) = torch.autograd.grad(loss_of(twin, x), twin.weight)
        torch.testing.assert_close(model.weight.grad, expected)
    (forward,) = trees.get_manager(device.index).get_roots()
    assert forward.num_descendants() == 1


@pytest.mark.gpu_only
def test_a_capture_within_the_block_neither_waits_nor_keeps_blobs(device):
    x = torch.zeros(20_000, device=device, requires_grad=True)
    graph = torch.cuda.CUDAGraph()
    with attempts() as tried, rle.compress_saved_tensors():
        earlier = Save.apply(torch.zeros((), requires_grad=True), torch.zeros(8192, device=device))
        with torch.cuda.device(device), torch.cuda.graph(graph, stream=torch.cuda.Stream(device)):
            (slope,) = torch.autograd.grad(x.relu().square().sum(), x)
    assert tried == [earlier.grad_fn.saved_tensors[0].nbytes]
    x.data.fill_(3)
    graph.replay()
    assert slope.eq(6).all()
