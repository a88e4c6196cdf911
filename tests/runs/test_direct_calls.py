"""Calls skip torch's dispatcher, but only where it would have done nothing."""

import weakref

import oracle
import pytest
import torch
from samples import DTYPES, laid_out, with_runs
from torch.autograd import forward_ad
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import rle
from rle._native import call_directly

ops = torch.ops.rle


def round_trip(x):
    return rle.decode(rle.encode(x)), rle.decode(rle.encode_sparse(x, exact=True))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("sparse", [False, True])
def test_they_give_what_the_operators_give(dtype, sparse):
    x = laid_out(with_runs((3, 5, 70), dtype, 3), "transposed")
    encode, decode = (ops.encode_sparse, ops.decode_sparse) if sparse else (ops.encode, ops.decode)
    options = {"exact": True} if sparse else {}
    values, steps = call_directly(encode.default, x, **options)
    wanted = encode(x, **options)
    oracle.assert_same_bits(values, wanted[0])
    oracle.assert_same_bits(steps, wanted[1])
    oracle.assert_same_bits(call_directly(decode.default, values, steps, x.shape), x)


def test_parameters_and_inference_tensors_go_directly(device):
    weight = torch.nn.Parameter(torch.ones(4, device=device))
    call_directly(ops.encode.default, weight)[0].sum().backward()
    assert weight.grad.tolist() == [0.25] * 4
    with torch.no_grad():
        values, lengths = call_directly(ops.encode.default, weight)
    assert (values.requires_grad, lengths.tolist()) == (False, [4])
    with torch.inference_mode():
        assert call_directly(ops.encode.default, weight.clone())[0].is_inference()


@pytest.mark.parametrize(
    ("args", "options"),
    [
        ((), {}),
        ((torch.ones(3), 1, False, 4), {}),
        ((torch.ones(3), 1), {"k": 1}),
        ((torch.ones(3), 1), {"unknown": 1}),
        ((torch.ones(3), 1.0), {}),
        ((torch.ones(3), 2**63), {}),
        ((None, 1), {}),
        ((torch.ones(3, device="meta"), 1), {}),
    ],
)
def test_arguments_of_another_kind_are_left_to_the_dispatcher(args, options):
    assert call_directly(ops.encode_topk.default, *args, **options) is None


def test_grad_mode_is_back_after_an_error():
    with pytest.raises(ValueError, match="must sum to"):
        call_directly(ops.decode.default, torch.ones(1), torch.tensor([2]), (3,))
    assert torch.is_grad_enabled()


@pytest.mark.parametrize("size", [10, 100_000])
def test_no_tensor_outlives_its_last_reference(size):
    x = torch.ones(size)
    runs = rle.encode(x)
    tensors = [x, *runs, rle.decode(runs)]
    with pytest.raises(ValueError, match="must sum to"):
        rle.decode(rle.Runs(*runs, (size + 1,)))
    objects = [weakref.ref(tensor) for tensor in tensors]
    storages = [StorageWeakRef(tensor.untyped_storage()) for tensor in tensors]
    del x, runs, tensors
    assert [reference() for reference in objects] == [None] * 4
    assert [storage.expired() for storage in storages] == [True] * 4


def test_lazy_tensors_give_their_values():
    x = torch.tensor([1 + 2j, 1 + 2j, 3 - 1j])
    for lazy in (x.conj(), x.conj().imag, torch._efficientzerotensor(3)):
        wanted = torch.tensor(lazy.clone().tolist(), dtype=lazy.dtype)
        assert all(torch.equal(found, wanted) for found in round_trip(lazy))
        assert torch.equal(rle.decode(rle.Runs(lazy, torch.ones(3).int(), (3,))), wanted)
    lengths = torch._neg_view(torch.tensor([-2, -1]))
    assert rle.decode(rle.Runs(torch.tensor([4, 5]), lengths, (3,))).tolist() == [4, 4, 5]


def test_a_wrapper_that_escaped_its_transform():
    escaped = []
    torch.func.grad(lambda x: escaped.append(x * 2) or x.sum())(torch.ones(3))
    assert [found.tolist() for found in round_trip(escaped[0].detach())] == [[2, 2, 2]] * 2


@pytest.mark.parametrize("base", [TorchDispatchMode, TorchFunctionMode])
def test_modes_see_the_operators(base):
    seen = []

    class Recorder(base):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(str(function))
            return function(*args, **(kwargs or {}))

        if base is TorchFunctionMode:
            __torch_function__ = __torch_dispatch__

    x = torch.ones(3)
    with Recorder():
        round_trip(x)
    assert len([name for name in seen if "rle." in name or "PyCapsule" in name]) == 4


def test_the_profiler_sees_the_operators():
    with torch.autograd.profiler.profile() as profile:
        round_trip(torch.ones(3))
    names = {event.name for event in profile.function_events}
    assert {"rle::encode", "rle::decode", "rle::encode_sparse", "rle::decode_sparse"} <= names


@pytest.mark.filterwarnings("ignore")
def test_a_jit_trace_holds_the_operator():
    traced = torch.jit.trace(lambda x: rle.encode(x).lengths, torch.ones(3))
    assert traced(torch.tensor([1.0, 2.0, 2.0])).tolist() == [1, 2]


def test_a_tangent_is_not_dropped():
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.tensor([1.0, 2.0]), torch.tensor([5.0, 6.0]))
        for found in round_trip(dual):
            assert forward_ad.unpack_dual(found).tangent.tolist() == [5, 6]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: x.to_sparse(), "must be a dense tensor"),
        (lambda x: torch.nested.nested_tensor([x, x[:1]]), "must be a dense tensor"),
        (lambda x: x.view(torch.bits16), "must be bool"),
    ],
)
def test_what_they_refuse_gets_its_usual_error(make, message):
    x = torch.ones(2)
    with pytest.raises(TypeError, match=f"x {message}"):
        rle.encode(make(x))
    with pytest.raises(TypeError, match=rf"xs\[2\] {message}"):
        rle.encode_batch([x, x, make(x)])
    with pytest.raises(TypeError, match=rf"masks\[1\] {message}"):
        rle.encode_sparse_batch([x, x], [x, make(x)])


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_late_item_of_another_dtype_is_named(device):
    items = [torch.ones(2, device=device)] * 120
    items[107] = items[107].int()
    with pytest.raises(TypeError, match=r"xs\[107\] must have the dtype of xs\[0\]"):
        rle.encode_batch(items)


@pytest.mark.parametrize("item", [1, 9, 10, 119])
def test_the_operator_names_an_item(item):
    items = [torch.ones(2) for _ in range(120)]
    items[item].untyped_storage().resize_(0)
    with pytest.raises(ValueError, match=rf"xs\[{item}\] needs 8 bytes"):
        rle.encode_batch(items)
