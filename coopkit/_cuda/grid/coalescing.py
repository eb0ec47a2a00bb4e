"""Accesses in which each lane of a warp has a stretch of memory that is longer than a vector.

If each lane took its own, every instruction would touch a piece of 32 lines. So neighbouring lanes take neighbouring
vectors, and pass them to their owners through shared memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ..._coop import ptx
from ..._coop.load_store import VECTOR_BYTES
from ..._coop.ptx import WARP
from ..._dtypes import int64, uint32
from ..._operands.bundles import Bundle
from ..._operands.fields import Field
from ..._operands.indirections import Lagged
from ..._stage import Bool, Memory, State, Value, as_value
from ..._stage.values import pack_run, unpack_run
from .memory import Global

_MOST_VECTORS = 9  # of each lane, in one exchange


class Coalescer(NamedTuple):
    """The whole warp takes part in each access. `gap` is how many items a lane's run starts after its neighbour's."""

    threads: int
    gap: int | None = None  # if that is not known, the lanes tell each other their addresses

    def of(self, fields: Sequence[Any]) -> tuple[Any, ...]:
        """The same fields, which now come this way. Plain arrays do so only if their lanes' runs lie apart."""

        def own(field: Any) -> Any:
            if type(field) is Lagged:
                return field._replace(field=own(field.field))
            if type(field) is not Field or field.is_number or not field.walks[-1].is_even:
                return field
            if field.bundle is None and field.is_consecutive and self.gap is None:
                field = field._replace(bundle=Bundle(1, 1, max(1, VECTOR_BYTES // field.dtype.size)))
            return field._replace(coalescer=self) if field.bundle and field.bundle.aligned_in_runs else field

        return tuple(map(own, fields))

    def _slot(self, number: Value, count: int, words: int) -> Memory:
        """Of the warp's vector of this number. Flipping its low bits keeps the lanes in different banks."""
        in_all_banks = WARP // words
        number ^= number // in_all_banks & min(count & -count, in_all_banks) - 1
        row = (number >> 5) * self.threads + (ptx.special("tid.x") & -WARP) + (number & WARP - 1)
        rows = ptx.scratch(uint32, count * self.threads * VECTOR_BYTES // 4)
        # Narrower vectors keep to the start of their warp's share of a row, since other warps may use wider ones.
        return rows.offset((row & -WARP) * (VECTOR_BYTES // 4) + (row & WARP - 1) * words)

    def _exchanges(self, start: Value, item_bytes: int, vectors: int, words: int, when: Bool) -> Iterator[list[Any]]:
        """For each, this lane's accesses: an address, whether to make it, its slot, and that of its own vector."""
        lane, wanted = ptx.special("tid.x") & WARP - 1, when is True or ptx.ballot(as_value(when))
        most = max([each for each in range(1, _MOST_VECTORS + 1) if vectors % each == 0])
        most = most if most > 2 else _MOST_VECTORS
        for first in range(0, vectors, most):
            count, accesses = min(most, vectors - first), []
            for k in range(count):
                number = k * WARP + lane
                owner, piece = number // count, number % count
                if self.gap is None:
                    (base,) = ptx.shuffle("idx", (start,), owner)
                else:
                    base = start + ((owner - lane) * (self.gap * item_bytes)).to(int64)
                on = when is True or wanted >> owner.to(uint32) & 1 != 0
                slots = [self._slot(each, count, words) for each in (number, lane * count + k)]
                accesses.append((Global(base + ((first + piece) * 4 * words).to(int64), uint32), on, *slots))
            yield accesses

    def load(self, data: Global, item_bytes: int, count: int, width: int, when: Bool) -> Callable[[], State]:
        """Starts to load `count` numbers, `width` at a time. What it returns waits for them, and gives them."""
        dtype, words = data.dtype, width * data.dtype.size // 4
        exchanges = list(self._exchanges(data.address, item_bytes, count // width, words, when))
        loaded = [[source.load_run(0, words, on) for source, on, *_ in accesses] for accesses in exchanges]

        def finish() -> State:
            own: list[Value] = []
            for accesses, vectors in zip(exchanges, loaded):
                own += _exchanged([(vector, there, here) for vector, (_, _, there, here) in zip(vectors, accesses)])
            return unpack_run(own, dtype, count)

        return finish

    def store(self, data: Global, item_bytes: int, values: Sequence[Value], width: int, when: Bool) -> None:
        words = width * data.dtype.size // 4
        own = iter(pack_run([each.to(data.dtype) for each in values]))
        for accesses in self._exchanges(data.address, item_bytes, len(values) // width, words, when):
            moved = _exchanged([([next(own) for _ in range(words)], here, there) for _, _, there, here in accesses])
            for k, (target, on, *_) in enumerate(accesses):
                target.store_run(0, moved[k * words : (k + 1) * words], on)


def _exchanged(moves: Sequence[tuple[Sequence[Value], Memory, Memory]]) -> list[Value]:
    """Each vector goes into one slot, and another is taken from the other."""
    for vector, into, _ in moves:
        into.store_run(0, vector)
    ptx.warp_barrier()
    taken = [word for vector, _, source in moves for word in source.load_run(0, len(vector))]
    ptx.warp_barrier()
    return taken
