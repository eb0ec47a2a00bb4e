"""Several rings in one pass."""

from __future__ import annotations

from typing import Any


class Zip:
    """Each of `rings` gets every item. The result is one flat tuple of theirs, and so is the state.

    It has no members of its own. Each ring is compiled as it would be alone, and so keeps all that it says of itself.
    """

    zips_rings = True  # by which coopkit knows the class

    def __init__(self, *rings: Any) -> None:
        if not rings:
            raise TypeError("Zip needs at least one ring")
        for each in rings:
            if type(each) in (tuple, list, str):
                raise TypeError(f"Zip takes one ring for each argument, as in Zip(Min, Max), not {each!r}")
        self.rings = rings

    def __repr__(self) -> str:
        return f"Zip({', '.join(each.__name__ if isinstance(each, type) else repr(each) for each in self.rings)})"
