"""Fields that do not give what lies at their place: lagged ones, the test of an index, and a computed index."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._coop.load_store import load_fields
from .._dtypes import DType, bool_, int64
from .._ring import StagedRing
from .._stage import Bool, Int, State, Value, choose, is_within, where
from .._stage.records import Fixed, Int64
from .views import Axes, Lag, Shape

FAILED_ENTRY = -(2**63) + 0x5EED  # of an index whose function raised. It is out of range, and so is reported.


class Lagging(NamedTuple):
    """The arguments that make one of some fields `Lagged`, as a backward pass reads the forward scan's results."""

    number: Fixed
    coordinate: Fixed
    step: Fixed
    edge: Int64

    @classmethod
    def of(cls, number: int, shape: Shape, lag: Lag, groups: Sequence[Axes]) -> list[Lagging]:
        """Nothing, if the axes have only one item. They are the fastest of their coordinate."""
        return [
            cls(Fixed(number), Fixed(k), Fixed(lag.step), (lag.step < 0) * (math.prod([shape[j] for j in axes]) - 1))
            for k, axes in enumerate(groups)
            if any(axis in lag.axes for axis in axes)
        ]

    def wrap(self, field: Any) -> Lagged:
        return Lagged(field, *self[1:])


class Probing(NamedTuple):
    number: Fixed
    rows: Int64

    def wrap(self, field: Any) -> Within:
        return Within(field, self.rows)


class Within(NamedTuple):
    """Reads like a `Field` of bools: whether each entry of an index is below `rows`, and not negative."""

    field: Any
    rows: Value

    is_number = is_consecutive = False  # type: ignore[misc]

    @property
    def dtype(self) -> DType:
        return bool_

    def __getattr__(self, name: str) -> Any:
        return getattr(self.field, name)

    def at(self, index: Int) -> Within:
        return self._replace(field=self.field.at(index))

    def moved(self, place: Any) -> Within:
        return self._replace(field=self.field.moved(place))

    def load_run(self, *arguments: Any, **options: Any) -> State:
        return tuple(is_within(each, self.rows) for each in self.field.load_run(*arguments, **options))

    def load(self, place: Any, when: Bool = True) -> Value:
        return self.load_run(place, 1, when)[0]


class Lagged(NamedTuple):
    """Reads like a `Field`. Where `coordinate` is `edge`, nothing lies behind, and nothing is read."""

    field: Any
    coordinate: int
    step: int  # what is left of it, since a move takes it along
    edge: Int

    is_number = is_consecutive = has_lookup = False  # type: ignore[misc]

    def touch(self, place: Any) -> None:
        self.field.touch(place)

    def allows(self, run: int) -> Bool:
        return self.field.allows(run)

    def prefetch(self, first: Value, stop: Value) -> None:
        self.field.prefetch(first, stop)

    def at(self, index: Int) -> Lagged:
        return self._replace(field=self.field.at(index), coordinate=self.coordinate - 1)

    def _behind(self, place: tuple[Int, ...]) -> tuple[Int, ...]:
        return tuple(each - self.step if k == self.coordinate else each for k, each in enumerate(place))

    def moved(self, place: tuple[Int, ...]) -> Lagged:
        """For a lag across the runs, not along them."""
        return Lagged(self.field.moved(self._behind(place)), self.coordinate, 0, self.edge - place[self.coordinate])

    @property
    def bundle(self) -> Any:
        return self.field.bundle

    def alone(self) -> Lagged:
        return self._replace(field=self.field.alone())

    def _lagged(self, start: Callable[..., Callable[[], Any]], place: Any, run: int, when: Bool, skip: int) -> Any:
        """`start(field, place, run, when, skip)` starts to load a run as it lies, and returns what gives it."""
        place = place if isinstance(place, tuple) else (place,)
        is_along_run = self.coordinate == len(place) - 1
        if run == 1 or not is_along_run:
            exists = (self.edge != place[self.coordinate] + skip * is_along_run) & when
            return start(self.field, self._behind(place), run, exists, skip)
        # The aligned run holds all the items but one.
        own = start(self.field, place, run, when, skip)
        other = self.alone()._lagged(start, place, 1, when, skip if self.step > 0 else skip + run - 1)
        return lambda: (*other(), *own()[:-1]) if self.step > 0 else (*own()[1:], *other())

    def load_run(
        self, place: Any, run: int, when: Bool = True, padding: Any = None, skip: int = 0, streams: bool = False
    ) -> State:
        def start(field: Any, place: Any, run: int, when: Bool, skip: int) -> Any:
            values = field.load_run(place, run, when, padding, skip, streams)
            return lambda: values

        return self._lagged(start, place, run, when, skip)()  # type: ignore[no-any-return]

    def load_bundle(self, place: Any, run: int, when: Bool, skip: int, streams: bool) -> Any:
        return self._lagged(lambda field, *rest: field.load_bundle(*rest, streams), place, run, when, skip)

    def load(self, place: Any, when: Bool = True) -> Value:
        return self.load_run(place, 1, when)[0]


class Computing(NamedTuple):
    """Reads like an index. Each entry is what `ring` lifts an item of `x` to, or `FAILED_ENTRY`."""

    ring: StagedRing
    x: Any

    is_number = is_consecutive = False  # type: ignore[misc]

    @property
    def dtype(self) -> DType:
        return int64

    def allows(self, run: int) -> Bool:
        return functools.reduce(operator.and_, [each.allows(run) for each in self.x])

    def prefetch(self, first: Value, stop: Value) -> None:
        """Whoever reads the entries reads the items too."""

    def load_run(
        self, place: Any, run: int, when: Bool = True, padding: Any = None, skip: int = 0, streams: bool = False
    ) -> State:
        ring = self.ring

        def entry_of(item: State) -> Value:
            entry, *failure = choose(when if ring.lift_may_loop else True, lambda: ring.lift(item, 0), ring.zero)
            return where(when, where(failure[0] != 0, FAILED_ENTRY, entry) if failure else entry, int(padding or 0))  # type: ignore[no-any-return]

        return tuple(map(entry_of, zip(*load_fields(self.x, place, run, when, (), skip)())))

    def load(self, place: Any, when: Bool = True) -> Value:
        return self.load_run(place, 1, when)[0]
