"""Where an operation lines up its launches. Nothing runs until the program is whole."""

from __future__ import annotations

from typing import Any

from ..._dtypes import DType, DTypes, uint32, uint64
from ..._operands.program import FAULTS, MAILBOX, TAG
from ..._operands.views import Shape, View
from ..._ring import StagedRing
from ..._stage.records import Form, Pointer, Supplied, Word, flatten
from ..grid.mailbox import Post, Tree, slot_words, tree_levels, tree_slots
from ..grid.reporter import Reporter
from ..tuning import Tuning
from .faults import ring_number
from .kernel import Kernel
from .launcher import Function
from .program import GpuProgram

_RECORD = Pointer(FAULTS, 0, uint64)
# These two stand in for a mailbox and a look-back until a launch knows its sizes.
ANY_POST = Post(Pointer(MAILBOX, 0, uint64), Supplied(TAG, uint32))
ANY_TREE = Tree(ANY_POST, 0, 0, 0)


class Queue:
    def __init__(self, program: GpuProgram, waits: bool) -> None:
        """With `waits`, a run waits for the kernels that can report a fault, and raises it."""
        self.program, self.device, self.waits = program, program.device, waits
        self._mailbox_words = 0  # of the next launch
        self._may_overlap = self._may_report = self.are_indices_checked = False
        self._parts: dict[int, tuple[Any, Form, list[Word]]] = {}

    def scratch(self, dtype: DType, shape: Shape) -> View:
        return self.program.scratch(dtype, shape)

    def _flatten(self, record: tuple[Any, ...]) -> tuple[Form, list[Word]]:
        """A record is flattened once to ask for its blocks and again with its sizes, so its parts are remembered."""
        forms: list[Form] = [type(record)]
        words: list[Word] = []
        for part in record:
            if not isinstance(part, tuple):
                forms.append(flatten(part, words))
                continue
            if (known := self._parts.get(id(part))) is None:
                own: list[Word] = []
                known = self._parts[id(part)] = part, flatten(part, own), own
            forms.append(known[1])
            words += known[2]
        return self.program.with_runtime(tuple(forms), words)

    def _function(self, kernel: Kernel, tune: Tuning, form: Form) -> Function:
        """A guess while it compiles, so that planning goes on to find the call's other kernels."""
        if (job := self.device.start_compiling(kernel, tune, form)).done():
            return kernel.load(self.device, tune, form)
        self.program.awaited.append(job)
        return Function(0, tune.threads, tune.resident * self.device.multiprocessors)

    def resident_blocks(self, kernel: Kernel, tune: Tuning, arguments: tuple[Any, ...]) -> int:
        """How many blocks the whole card runs at once. The sizes in `arguments` need not be known yet."""
        return self._function(kernel, tune, self._flatten(arguments)[0]).resident_blocks

    def launch(self, kernel: Kernel, tune: Tuning, blocks: int, arguments: tuple[Any, ...]) -> None:
        if blocks >= 2**31:
            raise ValueError(f"this shape needs {blocks} blocks, and a launch may have {2**31 - 1}")
        form, words = self._flatten(arguments)
        overlaps = self._may_overlap and self.device.arch >= 90
        self.program.add(self._function(kernel, tune, form), blocks, words, overlaps, self._mailbox_words)
        self._may_overlap, self._mailbox_words = True, 0

    def start_afresh(self) -> None:
        """The next kernel does not start until all before it have ended."""
        self._may_overlap = False

    def mailbox(self, slots: int, dtypes: DTypes) -> Post:
        """For the next launch only."""
        self._mailbox_words = slots * slot_words(dtypes)
        return ANY_POST

    def look_back(self, dtypes: DTypes, radix_bits: int, tiles: int, sequences: int = 1) -> Tree:
        """For the next launch only. Each column counts as a sequence."""
        slots = tree_slots(tiles, radix_bits)
        return Tree(self.mailbox(slots * sequences, dtypes), tiles, tree_levels(tiles, radix_bits), slots)

    def reporter(self) -> Reporter:
        """For bad indices and offsets."""
        self._may_report |= not self.are_indices_checked
        return Reporter(_RECORD)

    def failures(self, ring: StagedRing) -> Reporter:
        self._may_report = True
        self.program.needs.append(ring)
        return Reporter(_RECORD, ring_number(ring))

    def settle(self) -> None:
        """The run waits here for what the launches so far have found. Later ones find no further bad index."""
        self.program.end_phase(self._may_report, self.waits)
        self._may_overlap, self._may_report, self.are_indices_checked = False, False, True

    def finish(self) -> GpuProgram:
        self.settle()
        return self.program
