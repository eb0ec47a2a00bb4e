"""Repeats a call without checking and planning it again.

Small calls spend longer in Python than in compiled code. A call with the same shapes, dtypes, alignments and options
as an earlier one takes the same steps, with other addresses.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ._arrays.array import Arrays


class Recording:
    """A replay puts its own addresses in one list with the recorded words, and each step picks from that."""

    def __init__(self, inputs: Arrays, outputs: Arrays, others: Sequence[int]) -> None:
        """`others` are the addresses that change besides the arrays'. None may be 0, which has no identity."""
        arrays, self._library = [*inputs, *outputs], inputs[0].library
        self._makers = [self._library.maker(array.shape, array.dtype, array.device) for array in outputs]
        self._sizes = [array.size * array.dtype.size for array in arrays]
        self._changing = [*(array.address for array in arrays), *others]
        self._words: list[int] = []

    def _keep(self, words: Sequence[int]) -> list[int]:
        """Records a step's words, and gives their places in the list.

        Addresses go by identity, because another word may have the same value: an array passed twice, or a number.
        """
        places = {id(address): k for k, address in enumerate(self._changing)}
        start = len(self._changing) + len(self._words)
        self._words += words
        return [places.get(id(word), start + k) for k, word in enumerate(words)]

    def _outputs(self, words: list[int]) -> list[Any] | None:
        """Makes the outputs unless they were given, and adds their addresses. None if given ones overlap anything."""
        sizes, results = self._sizes, []
        if len(words) < len(sizes):
            for make in self._makers:
                results.append(result := make())
                words.append(self._library.address(result))
            return results
        for k in range(len(sizes) - len(self._makers), len(sizes)):
            for other in range(k):
                if -sizes[k] < words[k] - words[other] < sizes[other]:
                    return None
        return results

    def replay(self, words: list[int], stream: int | None) -> list[Any] | None:
        """`words` are the inputs' and any given outputs' addresses. Gives the new outputs, or None to decline."""
        raise NotImplementedError
