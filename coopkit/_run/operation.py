"""What an operation declares. All else about it, from its replay to its gradient, follows from this."""

from __future__ import annotations

import copy
import enum
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from .._dtypes import DType
from .._gradients.forward import Forward
from .._operands.backend import Backend
from .._operands.views import Axes, Shape, Views
from .._ring import BoundRing, StagedRing
from .._ring.layouts import Trailing, spread
from .arguments import broadcast_together

ResultTypes: TypeAlias = Sequence[tuple[Shape, DType]]


class OperandKind(enum.Enum):
    """What an operand is for, which says how it is read. All but `ITEMS`, `FIELDS` and `INDEX` may be None."""

    ITEMS = enum.auto()  # an array, or a tuple of arrays and numbers that broadcast; it picks the ring's dtype
    FIELDS = enum.auto()  # the same, but each has rows of its own, and only the rows broadcast
    ARRAYS = enum.auto()  # a tuple of arrays of any kind, and of Nones
    WEIGHTS = enum.auto()  # arrays that multiply the items, and so have a say in the dtype
    STATE = enum.auto()  # for each of the ring's fields, a number or an array
    MASK = enum.auto()  # one bool array
    INDEX = enum.auto()  # one integer vector
    OPTIONAL_INDEX = enum.auto()
    INDICES = enum.auto()  # a tuple of such vectors, and of Nones


class Mode(enum.Enum):
    """What an operation does with its items."""

    MAP = enum.auto()  # multiplies each, and uses neither the ring's `lift` nor its `finish`
    LIFT = enum.auto()  # lifts each, with a ring that has no `finish`
    REDUCE = enum.auto()
    SCAN = enum.auto()
    WINDOW = enum.auto()
    PRODUCT = enum.auto()  # reduces the products of two stacks of matrices
    CHAIN = enum.auto()  # each step reduces the products of a matrix and the step before


class Description(NamedTuple):
    """One call of an operation, which has seen neither an address nor a stream."""

    results: ResultTypes  # of each number
    plan: Callable[[Backend, Views, bool], None]  # takes the results, and whether they are the caller's `out`
    forward: Forward | None = None  # what it combines, for the trial of a ring's laws and for the gradient
    may_overwrite_x: bool = False
    needs_out: bool = False
    trailing: Trailing | None = None  # how the results make up arrays, if not as the ring's own do
    order: Axes = ()  # of the axes of a new result in memory, the slowest first, unless that is C's


def results_of(ring: StagedRing, shape: Shape) -> list[tuple[Shape, DType]]:
    return [(shape, dtype) for dtype in ring.outputs]


def _shape_of_x(x: Shape) -> Shape:
    return x


_BROADCAST = (OperandKind.ITEMS, OperandKind.WEIGHTS)
_OF_ITEMS = (*_BROADCAST, OperandKind.FIELDS)
_numbers = itertools.count()
operations: dict[str, Operation] = {}  # those that have a name


class Operation:
    """`describe(ring, *operands, *options)` checks how its arguments fit together, and returns a `Description`.

    It sees views, which have no addresses, and may depend on nothing but its arguments. So what it plans serves every
    later call with the same signature. Their lengths and the integers among the options may be `Size`s. Rules know an
    operand or an option by the name of its parameter.

    | Argument | Meaning |
    |---|---|
    | `kinds` | How each operand is read, by the name that errors give it. Operands at the end may be left out. |
    | `name` | A framework can differentiate, batch and trace an operation that has one. |
    | `shape` | Gives the results' shape for a tracer, from any of the options and of the operands' shapes |
    | `line_shape` | Likewise that of a scan's last states |
    | `types` | Likewise their shapes and dtypes, for an operation that has no ring |
    | `is_sized` | The first option is a length, which a traced graph may leave open. |
    | `widens` | Integers are summed in a wider dtype, as NumPy's `sum` does. |
    | `is_keyed` | Its ring is `Keyed`, and the results are those of the first part. |
    """

    is_derived = False  # such an operation gets the ring's overrides, and its fields as they are, and gives a tuple

    def __init__(
        self,
        describe: Callable[..., Description],
        kinds: dict[str, OperandKind],
        mode: Mode | None = None,
        name: str | None = None,
        shape: Callable[..., Shape] = _shape_of_x,
        line_shape: Callable[..., Shape] | None = None,
        types: Callable[..., ResultTypes] | None = None,
        is_sized: bool = False,
        widens: bool = False,
        is_keyed: bool = False,
    ) -> None:
        self.describe, self.kinds, self.mode, self.name = describe, kinds, mode, name
        self.shape, self.line_shape, self.types = shape, line_shape or shape, types
        self.is_sized, self.widens, self.is_keyed = is_sized, widens, is_keyed
        parameters = tuple(inspect.signature(describe).parameters)[1:]
        self.operands, self.options = parameters[: len(kinds)], parameters[len(kinds) :]
        self.has_ring = OperandKind.ITEMS in kinds.values() or OperandKind.FIELDS in kinds.values()
        self.has_rows = not {OperandKind.INDEX, OperandKind.INDICES}.isdisjoint(kinds.values())  # in place of axes
        self.number = next(_numbers)
        if name is not None:
            operations[name] = self

    def description(self, ring: StagedRing | None, operands: Sequence[Any], options: Sequence[Any]) -> Description:
        """`describe`, once the fields of the items, and those of the weights, are broadcast against each other."""
        views = [
            broadcast_together(each, name) if each and kind in _BROADCAST and not self.is_derived else each
            for each, (name, kind) in zip(operands, self.kinds.items())
        ]
        return self.describe(ring, *views, *options)

    def derive(self, describe: Callable[..., Description], *arrays: str, name: str | None = None) -> Operation:
        """A part of this operation's derivative. After the same operands it takes these tuples of `arrays`."""
        derived = copy.copy(self)
        derived.describe, derived.name, derived.number, derived.is_derived = describe, name, next(_numbers), True
        derived.kinds, derived.operands = self.kinds | dict.fromkeys(arrays, OperandKind.ARRAYS), self.operands + arrays
        return operations.setdefault(name, derived) if name else derived

    def trailing(self, ring: BoundRing | None) -> list[Trailing]:
        """For each operand, the axes of the small arrays that its fields end in."""
        kinds = dict.fromkeys(_OF_ITEMS, ring.item_axes) | {OperandKind.STATE: ring.state_axes} if ring else {}
        return [kinds.get(kind, ()) for kind in self.kinds.values()]

    def options_by_number(self, ring: BoundRing | None, options: tuple[Any, ...]) -> tuple[Any, ...]:
        """`choices` has an entry for each field of the items, and `describe` gets one for each of their numbers."""
        if not (ring and ring.item_axes and "choices" in self.options):
            return options
        place = self.options.index("choices")
        return *options[:place], spread(options[place], ring.item_axes), *options[place + 1 :]

    def option(self, name: str, options: Sequence[Any]) -> Any:
        """None if it has no such option, or that is left out at the end."""
        return options[self.options.index(name)] if name in self.options[: len(options)] else None

    def kind_of(self, operand: str) -> OperandKind:
        return list(self.kinds.values())[self.operands.index(operand)]


def operation(
    kinds: dict[str, OperandKind], mode: Mode | None = None, **traits: Any
) -> Callable[[Callable[..., Description]], Operation]:
    """Makes an `Operation` of its `describe`."""
    return lambda describe: Operation(describe, kinds, mode, **traits)
