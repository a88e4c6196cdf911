"""What holds for each operator, on the samples of tests/support/operator_samples.py."""

import operator_samples
import pytest
import torch
from samples import run_python
from torch.utils import _pytree as pytree

from rle import _checks, _op
from rle._op import _fake

ops = torch.ops.rle
NAMES = sorted(operator_samples.of_every_operator("cpu"))
# Their results depend on the bytes of a blob, so they refuse fake tensors.
NEED_VALUES = {"_read_blob", "_blob_heads", "_open_message", "_read_changes"}


def samples(name, device="cpu"):
    return operator_samples.of_every_operator(device)[name]


def named(op, arguments):
    return dict(zip((part.name for part in op._schema.arguments), arguments, strict=False))


def with_gradients(op, arguments):
    if op._schema.is_mutable:
        return arguments
    first = pytree.tree_map_only(
        torch.Tensor, lambda x: x.detach().requires_grad_(x.is_floating_point()), arguments[0]
    )
    return first, *arguments[1:]


def test_every_operator_is_declared_and_has_a_sample():
    qualified = torch._C._dispatch_get_all_op_names()
    defined = {name.removeprefix("rle::") for name in qualified if name.startswith("rle::")}
    # `zero_copy_split` is made of torch's own views, and has their rules.
    assert defined == set(NAMES) == {*_op.CAPTURE_RULES, "zero_copy_split"}


@pytest.mark.compiles
@pytest.mark.filterwarnings("ignore:The .grad attribute")  # opcheck reads it in torch 2.14.
@pytest.mark.parametrize("name", NAMES)
def test_opcheck(device, name):
    op, checks = getattr(ops, name).default, {}
    if name in NEED_VALUES:
        checks = {"test_utils": ("test_schema", "test_autograd_registration")}
    for arguments in samples(name, device):
        results = torch.library.opcheck(op, with_gradients(op, arguments), **checks)
        assert set(results.values()) == {"SUCCESS"}


def tensors_on_the_device(name, arguments):
    """Numbers and tables may be on the CPU, whatever the device of the others."""
    by_name = named(getattr(ops, name).default, arguments)
    leaves = pytree.tree_leaves([by_name[key] for key in by_name.keys() - set(_fake._ON_HOST)])
    return sum(isinstance(leaf, torch.Tensor) for leaf in leaves)


def test_any_one_meta_argument_is_refused():
    calls = [(name, call) for name in NAMES for call in samples(name)]
    calls = [call for call in calls if tensors_on_the_device(*call) > 1]
    assert len(calls) > 60
    for name, arguments in calls:
        leaves, spec = pytree.tree_flatten(arguments)
        for index, leaf in enumerate(leaves):
            if isinstance(leaf, torch.Tensor):
                mixed = [*leaves[:index], leaf.to("meta"), *leaves[index + 1 :]]
                with pytest.raises(ValueError, match=r"must be on the device of .* meta"):
                    getattr(ops, name)(*pytree.tree_unflatten(mixed, spec))


@pytest.mark.parametrize("dtype", sorted(_checks.DTYPES, key=str), ids=str)
def test_fake_kernels_give_the_real_dtypes_and_ranks(device, dtype):
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    def outline(result):
        return pytree.tree_map_only(torch.Tensor, lambda x: (x.dtype, x.dim(), x.device), result)

    for name, calls in operator_samples.of_any_dtype(device, dtype).items():
        for arguments in calls:
            real = getattr(ops, name)(*arguments)
            with FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True) as mode:
                fakes = pytree.tree_map_only(torch.Tensor, mode.from_tensor, arguments)
                assert outline(getattr(ops, name)(*fakes)) == outline(real), name


def test_every_floating_result_has_a_gradient():
    differentiated = set()
    for name, calls in operator_samples.of_every_operator("cpu").items():
        op = getattr(ops, name).default
        for arguments in (with_gradients(op, call) for call in calls):
            inputs = [x for x in pytree.tree_leaves(arguments[0]) if x.requires_grad]
            results = pytree.tree_leaves(op(*arguments)) if inputs else []
            if floats := [x for x in results if x.is_floating_point()]:
                gradients = torch.autograd.grad(sum(x.sum() for x in floats), inputs)
                assert all(gradient.any() for gradient in gradients), name
                differentiated.add(name)
    assert len(differentiated) > 20


@pytest.mark.parametrize("name", [name for name, rule in _op.CAPTURE_RULES.items() if rule])
def test_what_may_be_captured_neither_waits_nor_uploads(device_work, name):
    op, rule = getattr(ops, name).default, _op.CAPTURE_RULES[name]
    assert (torch.Tag.cudagraph_unsafe in op.tags) == (rule is not True)
    capturable = [call for call in samples(name) if rule is True or rule(named(op, call))]
    assert capturable
    for arguments in capturable:
        with device_work() as work:
            op(*arguments)
        assert (work.waits, work.uploads) == (0, 0)


def test_the_defaults_of_a_declaration_are_safe():
    # In a process of its own, since an operator cannot be undeclared.
    program = """
import pytest, torch, rle

library = torch.library.Library("rle", "FRAGMENT")
library.define("_doubled(Tensor x) -> Tensor")
library.impl("_doubled", lambda x: 2 * x.detach(), "CPU")
rle._op.declare("_doubled")(torch.empty_like)

op, x = torch.ops.rle._doubled.default, torch.arange(3.0)
assert torch.vmap(op)(x).equal(2 * x) and op(x.to("meta")).shape == x.shape
assert torch.Tag.cudagraph_unsafe in op.tags
with pytest.raises(RuntimeError, match="cannot record"):
    torch.jit.trace(lambda x: op(x), x)
with pytest.raises(ValueError, match="has no derivative"):
    torch.func.jvp(op, (x,), (x,))
with pytest.raises(ValueError, match="has no derivative"):
    op(x.requires_grad_())
"""
    result = run_python("-c", program)
    assert result.returncode == 0, result.stderr
