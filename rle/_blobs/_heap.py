"""Hands freed CPU memory back to the system."""

import ctypes

_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None)  # Only glibc has it, or needs it.
_BYTES_BETWEEN_TRIMS = 8 << 20


class HeapTrimmer:
    """Calls `malloc_trim` at intervals, against fragmentation.

    glibc keeps freed blocks of up to 32 MiB. A small blob allocated in one leaves the rest too
    small for the next tensor, so without trimming, compression would raise the peak memory.
    """

    def __init__(self) -> None:
        self._bytes = 0

    def note(self, turnover: int) -> None:
        """Counts the bytes of a tensor that was compressed or decompressed."""
        self._bytes += turnover
        if self._bytes >= _BYTES_BETWEEN_TRIMS and _TRIM is not None:
            self._bytes = 0
            _TRIM(ctypes.c_size_t(0))
