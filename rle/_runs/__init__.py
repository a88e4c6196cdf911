"""Value runs and sparse runs: the calls, their results, and their derivatives."""

from . import _autograd, _fake, _pytree  # noqa: F401
