"""The interface of NVIDIA's removed `cuda.coop`: `from coopkit import compat as coop`."""

from . import block, warp
from ._primitives import refused as _refused

__all__ = ["StatefulFunction", "block", "warp"]

StatefulFunction = _refused("StatefulFunction", "coopkit.block.scan with total=True, and call it with prefix=")
