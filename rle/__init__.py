"""Run-length coding for PyTorch tensors, on SIMD threads and CUDA."""

from torch import distributed as _torch_distributed

from ._library import library_paths  # Loads the operators, which the other modules need.

# isort: split
from . import _pickled_names, coco, sync
from ._blobs import compress, decompress
from ._blobs._saved_tensors import compress_saved_tensors
from ._deltas import diff_state_dict, patch_state_dict_
from ._interop._exchange import as_tensor, copy_from, to_numpy
from ._interop._int4 import pack_int4, unpack_int4
from ._interop._views import center_crop, zero_copy_split
from ._runs._batches import RunsBatch, SparseRunsBatch
from ._runs._compat import RLE
from ._runs._compute import apply, cat, narrow, take
from ._runs._decode import decode, decode_sparse
from ._runs._encode import encode, encode_sparse
from ._runs._encode_batch import encode_batch, encode_sparse_batch
from ._runs._padded import decode_padded
from ._runs._reduce import reduce
from ._runs._single import Runs, SparseRuns
from ._runs._update import add_, patch_
from ._version import __version__

__all__ = [
    "RLE",
    "Runs",
    "RunsBatch",
    "SparseRuns",
    "SparseRunsBatch",
    "__version__",
    "add_",
    "apply",
    "as_tensor",
    "cat",
    "center_crop",
    "coco",
    "compress",
    "compress_saved_tensors",
    "copy_from",
    "decode",
    "decode_padded",
    "decode_sparse",
    "decompress",
    "diff_state_dict",
    "encode",
    "encode_batch",
    "encode_sparse",
    "encode_sparse_batch",
    "library_paths",
    "narrow",
    "pack_int4",
    "patch_",
    "patch_state_dict_",
    "reduce",
    "sync",
    "take",
    "to_numpy",
    "unpack_int4",
    "zero_copy_split",
]

if _torch_distributed.is_available():  # Some builds of torch leave it out.
    from . import distributed

    __all__ += ["distributed"]

_pickled_names.register()
