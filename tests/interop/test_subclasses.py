"""Tensor subclasses. DTensor needs ranks, so it is in training/test_sharding.py."""

import pytest
import torch
from torch import nn
from wrappers import Opaque, Quantized, Strict, Traceable, Wrapper, quantized

import rle

KINDS = {
    "opaque": lambda values: Wrapper(torch.tensor(values)),
    "traceable": lambda values: Traceable(torch.tensor(values)),
    "dequantizing": lambda values: quantized(values, kind=Quantized),
    "strict": quantized,
    "nested": lambda values: Traceable(quantized(values)),
}


def innermost(tensor):
    return innermost(tensor.inner) if isinstance(tensor, Wrapper) else tensor


@pytest.mark.parametrize("as_module", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_wrappers_are_not_taken_for_tied(kind, as_module):
    make = KINDS[kind]
    old, new = {"a": make([0, 0]), "b": make([1, 1])}, {"a": make([5, 0]), "b": make([1, 7])}
    module = nn.Module()
    for key, tensor in old.items():
        module.register_buffer(key, tensor)
    versions = [tensor._version for tensor in old.values()]
    rle.patch_state_dict_(
        module if as_module else module.state_dict(), rle.diff_state_dict(new, old)
    )
    assert [innermost(tensor).tolist() for tensor in old.values()] == [[5, 0], [1, 7]]
    assert all(tensor._version > v for tensor, v in zip(old.values(), versions, strict=True))


def test_every_inner_tensor_travels_and_is_checked(device):
    old, new = ({"w": quantized([1, n], n / 2, device=device)} for n in (2, 3))
    delta = rle.diff_state_dict(new, old)
    assert delta["w"].device == device
    other = {"w": quantized([1, 2], 9.0, device=device)}
    with pytest.raises(ValueError, match="not the base"):
        rle.patch_state_dict_(other, delta)
    assert other["w"].inner.tolist() == [1, 2]
    patched = rle.patch_state_dict_(old, delta)["w"]
    assert (patched.inner.tolist(), patched.scale.item()) == ([1, 3], 1.5)


def test_inner_tensors_may_be_tied():
    old = {"a": quantized([1]), "b": quantized([2])}
    old["b"].scale = old["a"].scale
    delta = rle.diff_state_dict({"a": quantized([3], 2.0), "b": quantized([4], 5.0)}, old)
    with pytest.raises(ValueError, match=r"old\['a'\].scale and old\['b'\].scale are tied"):
        rle.patch_state_dict_(old, delta)
    rle.patch_state_dict_(old, rle.diff_state_dict(dict.fromkeys("ab", quantized([3], 2.0)), old))
    assert (old["b"].inner.item(), old["b"].scale.item()) == (3, 2)


@pytest.mark.parametrize("kind", [Wrapper, Traceable])
def test_a_wrapper_that_is_its_inner_tensor_takes_plain_deltas(kind):
    old, new = torch.zeros(3), torch.ones(3)
    delta = rle.diff_state_dict({"w": new}, {"w": old})
    for base in old, kind(old):
        assert rle.diff_state_dict({"w": kind(new)}, {"w": base})["w"].equal(delta["w"])
    rle.patch_state_dict_({"w": kind(old)}, delta)
    assert old.equal(new)


def test_a_wrapper_beside_a_plain_tensor_gives_its_values():
    old = {"w": torch.zeros(2)}
    rle.patch_state_dict_(old, rle.diff_state_dict({"w": quantized([1, 3], 0.5, Quantized)}, old))
    assert old["w"].tolist() == [0.5, 1.5]


class Setting:
    def __init__(self, number):
        self.number = number


def test_what_cannot_be_patched_in_place_is_refused():
    def diff(new, old):
        return rle.diff_state_dict({"w": new}, {"w": old})

    base, plain = quantized([1]), torch.ones(1)
    with_object = quantized([1], offset=Setting(1))
    diff(quantized([2], offset=Setting(1)), with_object)
    for new, old in (
        (quantized([1], offset=1), base),
        (quantized([1], offset=Setting(2)), with_object),
        (quantized([1], kind=Quantized), base),
        (quantized([1, 2]), base),
        ([base], [None]),
    ):
        with pytest.raises(ValueError, match="differ only in the elements of its inner tensors"):
            diff(new, old)
    for receiver in quantized([1], offset=1), quantized([1], kind=Quantized), plain:
        with pytest.raises(ValueError, match="is not the base"):
            rle.patch_state_dict_({"w": receiver}, diff(quantized([2]), base))
    for call in (
        lambda: diff(base, plain),
        lambda: diff(plain, base),
        lambda: rle.patch_state_dict_({"w": base}, diff(plain + 1, plain)),
    ):
        with pytest.raises(TypeError, match=r"\['w'\] is a Strict.*deltas of their own"):
            call()
    with pytest.raises(TypeError, match=r"is a Opaque.*__tensor_flatten__"):
        diff(Opaque(plain), Opaque(plain))


X = torch.tensor([[0.0, 2, 2, 0]])
SPARSE = rle.encode_sparse(X)
MASKS = rle.coco.Masks.from_dense(X[None] > 0)
READERS = {
    "encode": lambda x: rle.encode(x).values,
    "capacity": lambda x: rle.encode(x, 4).values,
    "encode_sparse": lambda x: rle.encode_sparse(x).values,
    "mask": lambda x: rle.encode_sparse(X, x).values,
    "reference": lambda x: rle.encode_sparse(X + 1, reference=x).values,
    "encode_batch": lambda x: rle.encode_batch([X, x]).values,
    "encode_sparse_batch": lambda x: rle.encode_sparse_batch(x).values,
    "RLE": lambda x: rle.RLE.encode(x, X)[1],
    "compress": rle.compress,
    "from_dense": lambda x: rle.coco.Masks.from_dense(x).to_dense(),
    "zero_copy_split": lambda x: rle.zero_copy_split(x)[0],
    "center_crop": lambda x: rle.center_crop(x=x, size=[2]),
    "copy_from": lambda x: rle.copy_from(torch.empty(1, 4), x),
}
WRITERS = {
    "out": lambda x: rle.decode(rle.encode(X), out=x),
    "patch_": lambda x: rle.patch_(x, SPARSE),
    "add_": lambda x: rle.add_(x, SPARSE),
}


@pytest.mark.parametrize("name", READERS)
def test_calls_read_a_wrapper_or_name_it(name):
    call, values = READERS[name], X.tolist()
    for wrapper in Wrapper(X), Traceable(X), quantized(values, kind=Quantized):
        assert call(wrapper).equal(call(X))
    with pytest.raises(TypeError, match=r"is a Strict, .*: pass a plain .*\(.inner, .scale\)$"):
        call(quantized(values))
    with pytest.raises(TypeError, match=r"is a Opaque, .*: pass a plain tensor of its values$"):
        call(Opaque(X))


@pytest.mark.parametrize("name", WRITERS)
def test_calls_write_to_a_wrapper_or_name_it(name):
    assert WRITERS[name](Traceable(torch.zeros(1, 4))).inner.equal(X)
    for kind, why in (Quantized, "would lose what is written"), (Strict, "does not run"):
        with pytest.raises(TypeError, match=f"is a {kind.__name__}, a tensor subclass that {why}"):
            WRITERS[name](quantized([[0] * 4], kind=kind))


@pytest.mark.parametrize(
    "call",
    [
        lambda: rle.to_numpy(Traceable(X)),
        lambda: rle.pack_int4(Opaque(X.byte())),
        lambda: rle.unpack_int4(Opaque(X.byte())),
        lambda: rle.copy_from(Opaque(X), X),
        lambda: rle.decompress(Opaque(rle.compress(X))),
        lambda: rle.decode(Opaque(X[0]), torch.ones(4).int()),
        lambda: rle.Runs(X[0], Opaque(torch.ones(4).int()), [4]),
        lambda: rle.encode_sparse(X, threshold=Opaque(torch.tensor(1.0))),
        lambda: rle.add_(X.clone(), SPARSE, Opaque(torch.tensor(1.0))),
        lambda: rle.coco.nms(MASKS, Opaque(torch.ones(1)), 0.5),
        lambda: MASKS[Opaque(torch.tensor([0]))],
    ],
)
def test_other_arguments_are_named_too(call):
    with pytest.raises(TypeError, match=r"^\w+ is a \w+, a tensor subclass .*: pass a") as error:
        call()
    assert error.type is TypeError
    assert str(error.value).count("a tensor subclass") == 1


def test_a_subclass_with_memory_of_its_own_is_a_tensor_like_any_other():
    class Tagged(torch.Tensor):
        pass

    old = {"w": torch.zeros(1, 4).as_subclass(Tagged), "nested": [X.clone().as_subclass(Tagged)]}
    rle.patch_state_dict_(old, rle.diff_state_dict({"w": X, "nested": [X + 1]}, old))
    assert rle.decode(rle.encode(old["w"])).tolist() == X.tolist()
    assert old["nested"][0].tolist() == (X + 1).tolist()


def test_saved_wrappers_are_kept_and_still_guarded():
    weight = quantized([1, 2], kind=Quantized)
    x = torch.ones(2, requires_grad=True)
    with rle.compress_saved_tensors(min_bytes=0):
        loss = (x * weight).sum()
    loss.backward(retain_graph=True)
    assert x.grad.tolist() == [1, 2]
    old = {"w": weight}
    rle.patch_state_dict_(old, rle.diff_state_dict({"w": quantized([3, 4], kind=Quantized)}, old))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
