"""What a scan does at the last item of each *line*, which is a row, a column or a segment that it scans on its own.

A ring that `revisits` gets longer items: what was loaded, then whether the item is the last of its line, whether it is
in a line at all, and the line's entries of `sink.at_end`, which mean nothing at other items. Its `finish` gets each
state followed by that item.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._stage import Bool, State, Var, as_value, constant, when
from .fields import load, store
from .sink import Sink


class End(NamedTuple):
    """Of some items side by side. `lines` may take a search, so it is only called if they close theirs."""

    closes: Bool
    lines: Callable[[], Sequence[tuple[Any, Bool]]]  # each one's place in `sink.initial`, and whether there is one
    is_inside: Bool = True

    def items(self, sink: Sink, loaded: Sequence[State]) -> list[State]:
        if not sink.ring.revisits:
            return list(loaded)
        known = tuple(each.data if each.is_number else constant(0, each.dtype) for each in sink.at_end)
        entries = [Var(known) for _ in loaded]
        if self.closes is not False and not all(each.is_number for each in sink.at_end):
            with when(self.closes, likely=False):
                for own, (place, exists) in zip(entries, self.lines()):
                    own.value = load(sink.at_end, place, exists)
        flags = as_value(self.closes), as_value(self.is_inside)
        return [(*item, *flags, *own.value) for item, own in zip(loaded, entries)]

    def results(self, sink: Sink, states: Sequence[State], items: Sequence[State]) -> list[State]:
        """What `finish` takes. It also stores what is kept of each line."""
        results = [(*state, *item) if sink.ring.revisits else state for state, item in zip(states, items)]
        if sink.finals and self.closes is not False:
            with when(self.closes, likely=False):
                for result, (place, exists) in zip(results, self.lines()):
                    with when(exists):
                        store(sink.finals, place, sink.ring.final(result))
        return results
