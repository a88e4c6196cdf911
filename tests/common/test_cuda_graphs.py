"""Which calls torch.compile(mode="reduce-overhead") puts into CUDA graphs."""

import warnings

import pytest
import torch
from torch.utils import _pytree as pytree

import rle

pytestmark = pytest.mark.compiles


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def sample(period, device="cpu"):
    return (torch.arange(24, device=device).view(4, 6) // 2 % period).float()


def step(x, dst, check=False, threshold=None, alpha=1):
    sparse = rle.encode_sparse(x, threshold=threshold, capacity=24, check=check)
    rle.decode(rle.encode(x, 24, check=check), out=dst, check=check)
    rle.add_(dst, sparse, alpha, check=check)
    rle.patch_(dst, rle.encode_sparse(x, x > 1, capacity=24, check=check), check=check)
    return rle.decode(sparse, check=check)


def round_trip(x):
    return rle.decode(rle.encode(x, 24, check=False), check=False)


def list_round_trip(x):
    return rle.decode(rle.encode_batch([x, x]), check=False)[0]


@pytest.fixture
def verdicts():
    """The names of the operators that Inductor would capture, and of those that it would not."""
    from torch._inductor import config, ir, utils

    captured, left_out = set(), set()

    def look(nodes):
        for kernel in (node.node for node in nodes):
            if isinstance(kernel, ir.FallbackKernel) and "rle" in kernel.op_overload.namespace:
                names = left_out if utils.is_cudagraph_unsafe_op(kernel) else captured
                names.add(kernel.op_overload._opname)
        return nodes

    with config.patch(_pre_fusion_custom_pass=look, fx_graph_cache=False):
        yield captured, left_out


STEP = {"_encode_fixed", "_decode", "_decode_into", "_update"}


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({}, set()),
        ({"check": True}, STEP - {"_decode"} | {"decode_sparse"}),
        ({"threshold": torch.tensor(1.5), "alpha": 2}, {"_encode_fixed", "_update"}),
    ],
    ids=["unchecked", "checked", "numbers on the host"],
)
def test_inductor_leaves_out_what_a_graph_cannot_hold(verdicts, options, wanted):
    captured, left_out = verdicts
    x, found, expected = sample(3), torch.ones(4, 6), torch.ones(4, 6)
    result = torch.compile(step, mode="reduce-overhead", fullgraph=True)(x, found, **options)
    torch.testing.assert_close((result, found), (step(x, expected, **options), expected))
    assert left_out == wanted
    assert captured == set() if options.get("check") else captured >= STEP - wanted


@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (round_trip, ({"_encode_fixed", "_decode", "_collect"}, set())),
        (list_round_trip, (set(), {"_encode_batch", "_decode_list", "_collect"})),
    ],
)
def test_gradients_are_captured_unless_they_take_a_list(verdicts, function, wanted):
    x = sample(3).requires_grad_()
    compiled = torch.compile(function, mode="reduce-overhead", fullgraph=True)
    gradients = [torch.autograd.grad(run(x), x, sample(5)) for run in (compiled, function)]
    torch.testing.assert_close(*gradients)
    assert verdicts == wanted


@pytest.mark.filterwarnings("ignore:.*LeafSpec")  # From run_decompositions itself.
def test_no_exported_program_names_a_twin():
    module = type("RoundTrip", (torch.nn.Module,), {"forward": staticmethod(round_trip)})()
    with torch._inductor.config.patch({"triton.cudagraphs": True}):
        code = torch.export.export(module, (sample(3),)).run_decompositions().graph_module.code
    assert "rle._decode" in code
    assert "rle_capturable" not in code


@pytest.fixture
def _no_empty_graph_of_ours():
    """Inductor holds its memory pool with an empty graph, and hides that warning by recording it.

    That works only if the warning is no error. Any other empty graph still fails the test.
    """
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "The CUDA Graph is empty")
        yield
    assert not caught


@pytest.mark.gpu_only
@pytest.mark.usefixtures("_no_empty_graph_of_ours")
@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("threshold_device", ["cpu", "cuda"])
def test_reduce_overhead_replays_on_new_data(monkeypatch, check, threshold_device):
    def function(x, threshold):
        dst = torch.full_like(x, -1)  # A mere allocation would get an empty graph of its own.
        return step(x + 1, dst, check, threshold) * 2, dst

    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(g) or replay(g))
    compiled = torch.compile(function, mode="reduce-overhead", fullgraph=True)
    # The first call warms up, and the second records.
    for period in (3, 4, 5, 6):
        x, threshold = sample(period), torch.tensor(period / 2)
        found = compiled(x.cuda(), threshold.to(threshold_device))
        torch.testing.assert_close(pytree.tree_map(torch.Tensor.cpu, found), function(x, threshold))
    assert replays or check or threshold_device == "cpu"
