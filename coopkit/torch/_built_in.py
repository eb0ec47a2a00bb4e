"""The modules of the package `rings`, found beside coopkit and not by that name, which a user's own may have taken."""

from pathlib import Path

__path__ = [str(Path(__file__).parents[2] / "rings")]
