"""Value runs and sparse runs: the calls, their results, and their derivatives."""

from . import _autograd, _fake, _pytree, _segment_autograd, _segment_fake  # noqa: F401
