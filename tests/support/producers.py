"""Arrays of made-up libraries, each of which speaks one protocol and can get it wrong."""

import ctypes

import numpy as np

INT, UINT, FLOAT, OPAQUE, BFLOAT, COMPLEX, BOOL = range(7)
CPU, CUDA, CUDA_HOST, OPENCL, CUDA_MANAGED = 1, 2, 3, 4, 13
READ_ONLY, IS_COPIED, PADDED = 1, 2, 4

_Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))

# Tensors can outlive a test, and their deleters must still be there.
_EXPORTS = []


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Legacy(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("context", ctypes.c_void_p), ("deleter", _Deleter))


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", _Deleter),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def _int64s(values):
    return None if values is None else (ctypes.c_int64 * len(values))(*values)


class Capsule:
    """`capsule` describes `memory`, a NumPy array. `version=None` makes a legacy one."""

    def __init__(
        self,
        memory,
        shape,
        dtype=(INT, 32, 1),
        *,
        version=(1, 1),
        flags=0,
        strides=None,
        device=(CPU, 0),
        has_deleter=True,
        name=None,
        **overrides,
    ):
        self.memory = memory
        self.deletions = 0
        tensor = _Tensor(
            memory.ctypes.data, device, len(shape or ()), *dtype, _int64s(shape), _int64s(strides)
        )
        for field, value in overrides.items():
            setattr(tensor, field, value)
        deleter = _Deleter(self._delete) if has_deleter else _Deleter()
        if version is None:
            self._managed = _Legacy(tensor, None, deleter)
        else:
            self._managed = _Versioned(version, None, deleter, flags, tensor)
        self._name = name or (b"dltensor" if version is None else b"dltensor_versioned")
        self.capsule = _new_capsule(ctypes.addressof(self._managed), self._name, None)
        _EXPORTS.append(self)

    def _delete(self, _):
        self.deletions += 1


class Producer:
    """Exports a `Capsule` by DLPack, and notes how it was asked."""

    def __init__(self, export, device=(CPU, 0)):
        self.export, self.device, self.requests = export, device, []

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, **options):
        self.requests.append(options)
        return self.export.capsule


class OldProducer(Producer):
    def __dlpack__(self, *, stream=None):
        return super().__dlpack__(stream=stream)


class OnlyDLPack:
    """Hides all but a real array's DLPack methods."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


MISSING = object()


class Interface:
    """The interface dict of a NumPy array, with some fields replaced or MISSING."""

    attribute = "__array_interface__"

    def __init__(self, array, **changes):
        self.array = array
        fields = {**array.__array_interface__, **changes}
        kept = {key: value for key, value in fields.items() if value is not MISSING}
        setattr(self, self.attribute, kept)


class CudaInterface(Interface):
    attribute = "__cuda_array_interface__"


class CudaWrapper:
    """Like `cvcuda.Tensor`: it owns the memory, and `cuda()` is the only way in."""

    def __init__(self, owner, expose):
        self._owner, self._expose = owner, expose

    def cuda(self):
        return self._expose()


def pitched_images():
    """uint8 images of shape (4, 3, 5, 3) whose rows are 32 bytes apart, and all their memory."""
    memory = (np.arange(4 * 3 * 32) % 251).astype(np.uint8)
    return np.ndarray((4, 3, 5, 3), np.uint8, memory, 0, (96, 32, 3, 1)), memory
