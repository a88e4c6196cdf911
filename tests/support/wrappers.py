"""Small tensor subclasses that stand for other tensors, of each sort that libraries make."""

import torch
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten


class Wrapper(torch.Tensor):
    """Hands its one inner tensor to every operator, and does not tell the compiler of it."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner, *rest):
        return torch.Tensor._make_wrapper_subclass(
            cls, inner.shape, inner.stride(), dtype=cls.dtype_for(inner), device=inner.device
        )

    def __init__(self, inner):
        self.inner = inner

    def __repr__(self):
        return f"{type(self).__name__}({vars(self)})"

    @staticmethod
    def dtype_for(inner):
        return inner.dtype

    def mapped(self, function):
        return type(self)(function(self.inner))

    def value(self):
        return self.inner

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        if operator in (aten.detach.default, aten.clone.default):
            return args[0].mapped(operator)
        args, kwargs = tree_map_only(cls, cls.value, (args, kwargs or {}))
        return operator(*args, **kwargs)


class Traceable(Wrapper):
    def __tensor_flatten__(self):
        return ["inner"], None

    @staticmethod
    def __tensor_unflatten__(parts, context, size, stride):
        return Traceable(parts["inner"])


class Quantized(Wrapper):
    """Hands every operator a dequantized copy."""

    def __init__(self, inner, scale, offset=0):
        self.inner, self.scale, self.offset = inner, scale, offset

    @staticmethod
    def dtype_for(inner):
        return torch.float32

    def mapped(self, function):
        return type(self)(function(self.inner), function(self.scale), self.offset)

    def value(self):
        return self.inner.float() * self.scale + self.offset

    def __tensor_flatten__(self):
        return ["scale", "inner"], {"offset": self.offset}

    @staticmethod
    def __tensor_unflatten__(parts, context, size, stride):
        return Quantized(parts["inner"], parts["scale"], context["offset"])


class Strict(Quantized):
    """Knows hardly any operator, as torchao's classes."""

    def value(self):
        raise NotImplementedError("no such operator")


class Opaque(Wrapper):
    value = Strict.value


def quantized(values, scale=1.0, kind=Strict, offset=0, device="cpu"):
    inner = torch.tensor(values, dtype=torch.int8, device=device)
    return kind(inner, torch.tensor(scale, device=device), offset)
