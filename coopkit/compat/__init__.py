"""The interface of NVIDIA's removed `cuda.coop`: `from coopkit import compat as coop`."""

from . import block, warp
from ._callbacks import StatefulFunction

__all__ = ["StatefulFunction", "block", "warp"]
