"""A ring together with the function that gives each item its group, so that both are read and compiled alike."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np


class Key:
    dt, zero, add = np.int64, 0, operator.add

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.lift, self.__name__ = function, "of the index function"


class Keyed:
    """It is a Zip, whose last ring is the key."""

    zips_rings = True

    def __init__(self, ring: Any, function: Callable[[Any], Any]) -> None:
        self.rings = ring, Key(function)
