"""An entry as bytes, apart from the elements of its arrays."""

import enum
import hashlib
import io
import struct
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import _subclasses
from .._state._entries import elements

MAX_DEPTH = 64

_HEAD = struct.Struct("<cQ")  # A tag, and the length of what follows.
_FLOAT, _COMPLEX = struct.Struct("<d"), struct.Struct("<2d")
_DTYPES = {
    str(dtype).removeprefix("torch.").encode(): dtype
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype)
}
_NUMPY_TYPES = {
    name.encode(): np.dtype(name)
    for name in (
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
        *("bool", "float16", "float32", "float64", "complex64", "complex128"),
    )
}


def _read_numpy(data: bytes) -> object:
    name, _, bits = data.partition(b" ")
    (number,) = np.frombuffer(bits, _NUMPY_TYPES[name])
    return number


class _Scalar(NamedTuple):
    tag: bytes
    write: Callable[[Any], bytes]
    read: Callable[[bytes], object]


_NUMPY = _Scalar(b"n", lambda x: f"{x.dtype.name} ".encode() + x.tobytes(), _read_numpy)
_SCALARS: dict[type, _Scalar] = {
    type(None): _Scalar(b"N", lambda _: b"", {b"": None}.__getitem__),
    bool: _Scalar(b"?", lambda x: bytes([x]), {b"\0": False, b"\1": True}.__getitem__),
    int: _Scalar(
        b"i",
        lambda x: x.to_bytes(max(x, ~x).bit_length() // 8 + 1, "little", signed=True),
        lambda data: int.from_bytes(data, "little", signed=True),
    ),
    float: _Scalar(b"f", _FLOAT.pack, lambda data: _FLOAT.unpack(data)[0]),
    complex: _Scalar(
        b"c", lambda x: _COMPLEX.pack(x.real, x.imag), lambda data: complex(*_COMPLEX.unpack(data))
    ),
    str: _Scalar(
        b"s",
        lambda x: x.encode(errors="surrogatepass"),
        lambda data: data.decode(errors="surrogatepass"),
    ),
    bytes: _Scalar(b"b", bytes, bytes),
    bytearray: _Scalar(b"a", bytes, bytearray),
    io.BytesIO: _Scalar(b"B", io.BytesIO.getvalue, io.BytesIO),
    torch.dtype: _Scalar(b"y", lambda x: str(x)[len("torch.") :].encode(), _DTYPES.__getitem__),
    **{dtype.type: _NUMPY for dtype in _NUMPY_TYPES.values()},
}
_READERS = {scalar.tag: scalar.read for scalar in _SCALARS.values()}

_CONTAINER_TAGS: dict[type, bytes] = {
    list: b"l",
    tuple: b"t",
    torch.Size: b"z",
    dict: b"d",
    OrderedDict: b"o",
}
_CONTAINERS = {tag: kind for kind, tag in _CONTAINER_TAGS.items()}

TENSOR, NDARRAY, WRAPPER = b"T", b"A", b"W"


def _node(tag: bytes, *contents: bytes) -> bytes:
    return b"".join((_HEAD.pack(tag, sum(map(len, contents))), *contents))


def _fields(value: object, depth: int = 0) -> bytes:
    """A node that is only ever compared. Objects of other classes all look alike in it."""
    if isinstance(value, enum.Enum):
        value = value.name
    if (scalar := _SCALARS.get(type(value))) is not None:
        return _node(scalar.tag, scalar.write(value))
    if isinstance(value, (list, tuple)) and depth < MAX_DEPTH:
        return _node(b"l", *(_fields(item, depth + 1) for item in value))
    if isinstance(value, dict) and depth < MAX_DEPTH:
        pairs = (_fields(key, depth + 1) + _fields(item, depth + 1) for key, item in value.items())
        return _node(b"d", *sorted(pairs))
    return _node(b"X")


class Leaf(NamedTuple):
    """A tensor, NumPy array or wrapper in an entry."""

    obj: Any
    name: str
    node: bytes
    arrays: list[tuple[str, Any]]  # Itself, or the inner tensors of a wrapper, with their names.
    contexts: list[object]  # Of the wrapper, and of those inside it.


def leaf_of(obj: Any, name: str) -> Leaf:
    if not _subclasses.has_parts(obj):
        tensor = elements(obj, name)
        tag = TENSOR if isinstance(obj, Tensor) else NDARRAY
        return Leaf(obj, name, _node(tag, _fields([tensor.dtype, tensor.shape])), [(name, obj)], [])
    parts, context = _subclasses.parts(obj)
    inner = {part: leaf_of(tensor, f"{name}.{part}") for part, tensor in parts.items()}
    node = _node(
        WRAPPER,
        _fields([type(obj).__name__, obj.dtype, obj.shape, context]),
        *(_fields(part) + leaf.node for part, leaf in inner.items()),
    )
    arrays = [array for leaf in inner.values() for array in leaf.arrays]
    contexts = [context, *(each for leaf in inner.values() for each in leaf.contexts)]
    return Leaf(obj, name, node, arrays, contexts)


class Outline:
    """`data` spells an entry out, and `leaves` has its arrays and wrappers by path, in order."""

    def __init__(self, entry: object, name: str) -> None:
        self._name = name
        self.leaves: dict[bytes, Leaf] = {}
        self.data, self._sorted = self._write(entry, name, b"", 0)
        self.leaves = dict(sorted(self.leaves.items(), key=lambda item: item[0]))

    def digest(self) -> bytes:
        """The same for dicts that differ only in their order."""
        return hashlib.sha256(self._sorted).digest()

    def _write(self, value: Any, name: str, path: bytes, depth: int) -> tuple[bytes, bytes]:
        """Returns the node of an object twice: as it is, and with every dict sorted."""
        if (scalar := _SCALARS.get(type(value))) is not None:
            node = _node(scalar.tag, scalar.write(value))
            return node, node
        if isinstance(value, (Tensor, np.ndarray)):
            if path in self.leaves:
                raise ValueError(f"{name} must have a key of its own, but another has its bits")
            leaf = self.leaves[path] = leaf_of(_subclasses.awaited(value), name)
            return leaf.node, leaf.node
        if (tag := _CONTAINER_TAGS.get(type(value))) is None:
            raise TypeError(
                f"{name} must be a tensor, NumPy array, None, number, str, bytes, BytesIO or "
                f"dtype, or a plain dict, list or tuple of these, but got {type(value).__name__}"
            )
        if depth == MAX_DEPTH:
            raise ValueError(f"{self._name} must nest at most {MAX_DEPTH} deep, but nests deeper")
        is_dict = isinstance(value, dict)
        in_given_order, ordered = [], []
        for key, item in value.items() if is_dict else enumerate(value):
            step = self._write_key(key, name, depth + 1)
            node, sorted_node = self._write(item, f"{name}[{key!r}]", path + step, depth + 1)
            in_given_order.append(step + node if is_dict else node)
            ordered.append(step + sorted_node if is_dict else sorted_node)
        return _node(tag, *in_given_order), _node(tag, *(sorted(ordered) if is_dict else ordered))

    def _write_key(self, key: object, owner: str, depth: int) -> bytes:
        leaves = len(self.leaves)
        node, _ = self._write(key, f"a key of {owner}", b"key", depth)
        if len(self.leaves) != leaves:
            raise TypeError(f"a key of {owner} must not be or hold a tensor")
        return node


def _malformed(why: str) -> ValueError:
    return ValueError(f"blob is malformed: its outline {why}")


def _split(data: memoryview) -> Iterable[memoryview]:
    """The nodes that lie side by side in `data`."""
    while data:
        if len(data) < _HEAD.size or (end := _HEAD.size + _HEAD.unpack_from(data)[1]) > len(data):
            raise _malformed("has a node that is cut short")
        yield data[:end]
        data = data[end:]


def build(data: bytes, leaf_at: Callable[[bytes, bytes], object]) -> Any:
    """A new entry from an outline's bytes, which may be any. `leaf_at` gets a path and a node."""

    def refuse_leaf(path: bytes, node: bytes) -> object:
        raise _malformed("has an array in a key")

    def read(node: memoryview, path: bytes, depth: int, leaf: Callable[..., object]) -> Any:
        tag, content = bytes(node[:1]), node[_HEAD.size :]
        if tag in (TENSOR, NDARRAY, WRAPPER):
            return leaf(path, bytes(node))
        if tag in _READERS:
            return make(_READERS[tag], bytes(content), tag)
        if tag not in _CONTAINERS:
            raise _malformed(f"has the unknown tag {tag!r}")
        if depth == MAX_DEPTH:
            raise _malformed(f"nests more than {MAX_DEPTH} deep")
        kind, nodes = _CONTAINERS[tag], list(_split(content))
        if not issubclass(kind, dict):
            items = [read(n, path + _fields(i), depth + 1, leaf) for i, n in enumerate(nodes)]
            return make(kind, items, tag)
        pairs = [
            (read(key, b"", depth + 1, refuse_leaf), read(item, path + key, depth + 1, leaf))
            for key, item in zip(nodes[::2], nodes[1::2], strict=False)
        ]
        made = make(kind, pairs, tag)
        if 2 * len(made) != len(nodes):
            raise _malformed("has a dict with a repeated key, or a key without a value")
        return made

    def make(maker: Callable[[Any], Any], content: object, tag: bytes) -> Any:
        try:
            return maker(content)
        except (KeyError, TypeError, ValueError, struct.error):
            raise _malformed(f"has wrong contents for the tag {tag!r}") from None

    roots = list(_split(memoryview(data)))
    if len(roots) != 1:
        raise _malformed(f"has {len(roots)} roots")
    return read(roots[0], b"", 0, leaf_at)
