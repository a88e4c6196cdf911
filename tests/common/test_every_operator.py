"""What holds for each operator, on the samples of tests/support/operator_samples.py."""

import operator_samples
import pytest
import torch
from torch.utils import _pytree as pytree

from rle import _checks, _op

ops = torch.ops.rle
NAMES = sorted(operator_samples.of_every_operator("cpu"))
# Their results depend on the bytes of a blob, so they refuse fake tensors.
NEED_VALUES = {"_read_blob", "_blob_heads", "_open_message"}


def samples(name, device="cpu"):
    return operator_samples.of_every_operator(device)[name]


def named(op, arguments):
    return dict(zip((part.name for part in op._schema.arguments), arguments, strict=False))


def cloned(arguments):
    return pytree.tree_map_only(torch.Tensor, torch.clone, arguments)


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
    if name == "_write_step":  # It gives an argument new memory, which no traced program can.
        checks = {"test_utils": ("test_faketensor", "test_autograd_registration")}
    for arguments in samples(name, device):
        results = torch.library.opcheck(op, with_gradients(op, arguments), **checks)
        assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", NAMES)
def test_any_one_meta_argument_is_refused(name):
    for arguments in samples(name):
        leaves, spec = pytree.tree_flatten(arguments)
        tensors = [index for index, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
        # A number on the CPU may go with tensors on any device.
        scalars = [named(getattr(ops, name).default, arguments).get("threshold")]
        if sum(not any(leaves[index] is x for x in scalars) for index in tensors) < 2:
            continue
        for index in tensors:
            mixed = [*leaves[:index], leaves[index].to("meta"), *leaves[index + 1 :]]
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


@pytest.mark.parametrize("name", NAMES)
def test_a_floating_result_has_a_gradient(name):
    op = getattr(ops, name).default
    for arguments in samples(name):
        arguments = with_gradients(op, arguments)
        inputs = [x for x in pytree.tree_leaves(arguments[0]) if x.requires_grad]
        results = [x for x in pytree.tree_leaves(op(*cloned(arguments))) if x is not None]
        if inputs and (floats := [x for x in results if x.is_floating_point()]):
            gradients = torch.autograd.grad(sum(x.sum() for x in floats), inputs)
            assert [x.shape for x in gradients] == [x.shape for x in inputs]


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
