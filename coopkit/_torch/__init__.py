"""Hands an `Op` to torch's autograd, transforms and tracers. It is imported by the first call that needs one."""

from . import version  # noqa: F401
