"""Value runs and sparse runs: the calls, their results, and their derivatives."""

from . import _operators, _pytree, _segment_operators  # noqa: F401
