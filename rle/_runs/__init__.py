"""Value runs and sparse runs: the calls, their results, and their derivatives."""
