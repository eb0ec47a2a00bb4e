"""A vector that is carried through matrices, one step after another. A `Link` says what a step does.

Each *place* of the vector has a state. In a step every place hands some values on, and then totals a term from each
*source*. Few long sequences are cut into parts: *copies* of a part, one from each source, find the matrix that spans
it, and a chain through those matrices gives each part its start.

A matrix ends in the axes (step, source, place), and every other array in (copy, step or part, place).
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._dtypes import DTypes, int32
from .._ring import StagedRing
from .._stage import Bool, Int, State, Value, as_value, ceil_div, minimum, when
from .._stage.records import Int32
from .fields import field_of, fields_of, load, store
from .views import Shape, View, Views
from .walks import Divisor

MOST_PLACES, MOST_STEPS = 1024, 1 << 30

Values = Mapping[str, Value]


class Link(StagedRing):
    """It adds up the terms. `own` has a place's inputs by name, and its numbers `place`, `copy` and `size`."""

    state_dtypes: DTypes
    handed_dtypes: DTypes
    is_symmetric = False  # whether `add` gives the same bits in either order

    @property
    def spanning(self) -> Link | None:
        """What the copies of a part run, if it may be cut."""
        return None

    def begin(self, own: Values) -> State:
        """The state of a place that is given none."""
        raise NotImplementedError

    def open(self, state: State, own: Values) -> tuple[State, State, Values]:
        """The state for `close`, what is handed on, and some outputs."""
        return state, state, {}

    def term(self, handed: State, entry: State, source: Int, own: Values) -> State:
        raise NotImplementedError

    def close(self, total: State, state: State, own: Values) -> tuple[State, Values]:
        """The next state, and further outputs. One of them is `failure` if it `can_fail`."""
        raise NotImplementedError

    def copies(self, size: int) -> int:
        """For a link that spans: how many it takes."""
        raise NotImplementedError

    def inputs_of_copies(self, matrix: Views) -> dict[str, View]:
        return {}

    def joining(self, spans: Views) -> tuple[Link, dict[str, View], Views]:
        """The link, the inputs and the matrix of a chain over the parts, from the copies' last states."""
        raise NotImplementedError


class Chain(NamedTuple):
    """Beside the link's outputs there is `entering`, the state before a step."""

    link: Link
    matrix: Views
    inputs: Mapping[str, View]
    start: Views
    outputs: Mapping[str, View]
    finals: Views = ()
    descending: bool = False
    copies: int = 1
    span: int = 0  # the steps of a part, if there are several

    @property
    def batch(self) -> Shape:
        return self.matrix[0].shape[:-3]

    @property
    def length(self) -> int:
        return self.matrix[0].shape[-3]

    @property
    def size(self) -> int:
        return self.matrix[0].shape[-1]

    @property
    def parts(self) -> int:
        return ceil_div(self.length, self.span) if self.span else 1

    @property
    def sequences(self) -> int:
        return math.prod(self.batch) * self.copies * self.parts

    def steps(self, faults: Any) -> Steps:
        rank = len(self.batch)
        groups = tuple(range(rank)), (rank,), (rank + 1,), (rank + 2,)
        inputs, start, finals = (
            fields_of(views, *groups) if views else () for views in ([*self.inputs.values()], self.start, self.finals)
        )
        return Steps(
            self.link,
            fields_of(self.matrix, groups[0], groups[1], groups[3], groups[2]),
            tuple(self.inputs),
            inputs,
            start,
            tuple([(name, field_of(view, *groups)) for name, view in self.outputs.items()]),
            finals,
            faults.failures(self.link) if self.link.can_fail else None,
            self.descending,
            self.length,
            self.span or self.length,
            tuple([Divisor.of(each, self.sequences) for each in (self.copies, self.parts)]),
        )


class Steps(NamedTuple):
    """A `Chain` as an argument of a kernel or a loop. Its matrix goes by sequence, step, place and source."""

    link: Any
    matrix: Any
    names: tuple[str, ...]
    inputs: Any
    start: Any
    outputs: tuple[tuple[str, Any], ...]
    finals: Any
    faults: Any
    descending: bool
    length: Int32
    span: Int32
    divisors: tuple[Divisor, ...]


class Sequence:
    """One copy of one part, in staged code."""

    def __init__(self, steps: Steps, number: Value, size: Int) -> None:
        self._steps, self.link, self._size = steps, steps.link, as_value(size).to(int32)
        rest, self._copy = steps.divisors[0].divmod(number)
        self.batch, self._part = steps.divisors[1].divmod(rest)
        self._first = self._part.to(int32) * steps.span

    def step(self, turn: Int) -> tuple[Value, Value]:
        """The step that it takes in this turn, and whether it has one. If not, that is its last."""
        count, last = self._first + turn, self._steps.length - 1
        return last - minimum(count, last) if self._steps.descending else minimum(count, last), count <= last

    def place_of(self, step: Int, place: Int) -> tuple[Int, ...]:
        return self.batch, self._copy, step, place

    def own(self, loaded: State, place: Value) -> Values:
        return dict(zip(self._steps.names, loaded)) | {"place": place, "copy": self._copy, "size": self._size}

    def load(self, step: Value, place: Value) -> State:
        return load(self._steps.inputs, self.place_of(step, place))

    def begin(self, place: Value) -> State:
        if not self._steps.start:
            return self.link.begin(self.own((), place))  # type: ignore[no-any-return]
        loaded = load(self._steps.start, self.place_of(self._part, place))
        return tuple(value.to(dtype) for value, dtype in zip(loaded, self.link.state_dtypes))

    def open(self, state: State, own: Values) -> tuple[State, State, Values]:
        opened, handed, outputs = self.link.open(state, own)
        return opened, handed, {f"entering{k}": each for k, each in enumerate(state)} | outputs

    def write(self, step: Value, place: Value, outputs: Values, is_real: Bool = True) -> None:
        with when(is_real):
            for name, field in (each for each in self._steps.outputs if each[0] in outputs):
                field.store(self.place_of(step, place), outputs[name].to(field.dtype))
            if "failure" in outputs:
                with when(outputs["failure"] != 0, likely=False):
                    self._steps.faults.report_failure(outputs["failure"])

    def end(self, place: Value, state: State) -> None:
        if finals := self._steps.finals:
            store(finals, self.place_of(self._part, place), tuple(x.to(f.dtype) for x, f in zip(state, finals)))


def some_copies(view: View, first: int, count: int) -> View:
    moved = view.with_first(len(view.shape) - 3).rows(first, count)
    return moved._replace(shape=(*view.shape[:-3], count, *view.shape[-2:]), strides=view.strides)


def carry(backend: Any, chain: Chain) -> None:
    """None of its arrays may be empty."""
    spanning, size = chain.link.spanning, chain.size
    span = spanning and backend.cut_chain(chain, spanning.copies(size))
    if not (spanning and span):
        return backend.carry(chain)  # type: ignore[no-any-return]
    chain, copies = chain._replace(span=span), spanning.copies(size)
    spans, starts = (
        [backend.scratch(dtype, (*chain.batch, count, chain.parts, size)) for dtype in link.state_dtypes]
        for link, count in ((spanning, copies), (chain.link, 1))
    )
    inputs = {name: each.broadcast((*chain.batch, copies, chain.length, size)) for name, each in chain.inputs.items()}
    own: Any = inputs | spanning.inputs_of_copies(chain.matrix)
    backend.carry(chain._replace(link=spanning, inputs=own, start=(), outputs={}, finals=spans, copies=copies))
    link, own, matrix = spanning.joining(spans)
    entering = {f"entering{k}": each for k, each in enumerate(starts)}
    carry(backend, Chain(link, matrix, own, chain.start, entering, chain.finals))
    backend.carry(chain._replace(start=starts, finals=()))
