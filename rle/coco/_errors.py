"""One error for a lack of memory, whichever library runs out."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from .._memory import raise_if_out_of_memory

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def reports_out_of_memory(call: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Makes a call raise `OutOfMemoryError` if Python, NumPy or torch runs out of memory in it."""

    @functools.wraps(call)
    def reporting(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        try:
            return call(*arguments, **options)
        except (MemoryError, RuntimeError) as error:
            raise_if_out_of_memory(error)
            raise

    return reporting
