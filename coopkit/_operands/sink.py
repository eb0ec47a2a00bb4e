"""The one way out of a kernel or a loop: states are seeded, finished and stored, in any layout."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._coop.load_store import store_runs
from .._ring import StagedRing
from .._stage import Bool, Int, State, choose, maximum, when, where
from .fields import all_allow, each_at, fields_of, load, store
from .views import Axes, View, Views


class Sink(NamedTuple):
    """`initial` combines on the left of each total. It is absent, or has the coordinates of the totals."""

    ring: StagedRing
    out: Any
    initial: Any = ()
    faults: Any = None  # the back end's way to report, if the ring can fail
    at_end: Any = ()  # these two have the coordinates of `initial`; a scan reads one and writes the other for each line
    finals: Any = ()

    def at(self, index: Int) -> Sink:
        """The part that has this first coordinate."""
        out, initial, *ends = (each_at(each, index) for each in (self.out, self.initial, self.at_end, self.finals))
        return Sink(self.ring, out, initial, self.faults, *ends)

    def moved(self, place: Any) -> Sink:
        """The same, with places counted from `place`."""
        out, initial = (tuple(each.moved(place) for each in fields) for fields in (self.out, self.initial))
        return self._replace(out=out, initial=initial)

    def seed(self, place: Any, exists: Bool = True) -> State:
        return self.ring.cast(load(self.initial, place, exists)) if self.initial else self.ring.zero()

    def seeded(self, place: Any, total: State) -> State:
        return self.ring.add(self.seed(place), total) if self.initial else total

    def _finish(self, state: State, count: Int, k: int) -> State:
        ring = self.ring
        if not (ring.revisits and ring.lift_may_loop):
            return ring.finish(state)
        # Such a `finish` lifts the item again, and a loop might never end on padding.
        return choose(count > k, lambda: ring.finish(state), ring.no_results)  # type: ignore[no-any-return]

    def finished(self, runs: Sequence[Sequence[State]], counts: Sequence[Int]) -> list[list[State]]:
        """What to store for each state. A failure in the ring counts here, if its state is within its run's count.

        It must not count sooner, since kernels also apply the ring to padding, and to states that they then drop.
        """
        results = [[self._finish(state, count, k) for k, state in enumerate(run)] for run, count in zip(runs, counts)]
        if not self.ring.can_fail:
            return results
        codes = [where(count > k, each[-1], 0) for run, count in zip(results, counts) for k, each in enumerate(run)]
        code = functools.reduce(maximum, codes)
        with when(code != 0, likely=False):
            self.faults.report_failure(code)
        return [[each[:-1] for each in run] for run in results]

    def store(self, place: Any, state: State) -> None:
        store(self.out, place, self.finished([[state]], [1])[0][0])

    def write(self, place: Any, total: State) -> None:
        self.store(place, self.seeded(place, total))

    def store_runs(
        self, places: Sequence[Any], counts: Sequence[Int], runs: Sequence[Sequence[State]], is_whole: Bool
    ) -> None:
        """`is_whole` says that no count cuts a run."""
        store_runs(self.out, places, counts, self.finished(runs, counts), all_allow(self.out, len(runs[0])) & is_whole)


class Results(NamedTuple):
    """A sink as an operation describes it. A back end chooses the coordinates to write it by."""

    ring: StagedRing
    out: Views
    initial: Views = ()
    at_end: Views = ()
    finals: Views = ()

    @classmethod
    def starting(cls, ring: StagedRing, out: Views, initial: Views = ()) -> Results:
        """Without `initial` the identity stands in, so that a call with numbers there compiles nothing more."""
        assert ring.zero_numbers is not None
        return cls(ring, out, initial or list(map(View.of_number, ring.zero_numbers, ring.field_dtypes)))

    @property
    def accumulates(self) -> bool:
        return self.initial is self.out

    def sink(self, faults: Any, *groups: Axes, seed_groups: Sequence[Axes] = ()) -> Sink:
        """`faults` has the method `failures(ring)`. `initial` has the coordinates `groups` too, unless told."""
        initial, at_end, finals = [fields_of(each, *(seed_groups or groups)) if each else () for each in self[2:]]
        reporter = faults.failures(self.ring) if self.ring.can_fail else None
        return Sink(self.ring, fields_of(self.out, *groups), initial, reporter, at_end, finals)
