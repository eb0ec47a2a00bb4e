"""Every kernel of the GPU back end, in the forms that calls give it. Each entry is `(kernel, tuning, form)`."""

from types import SimpleNamespace

import numpy as np

import rings
from coopkit._api import from_keys
from coopkit._api.by_index import Neighbours, subtract_neighbours
from coopkit._cuda import tuning
from coopkit._cuda.backend import CudaBackend
from coopkit._cuda.runtime.launcher import Function
from coopkit._cuda.runtime.program import GpuProgram
from coopkit._dtypes import as_dtype, bool_, float32, float64, int32, int64
from coopkit._gradients.forward import Forward
from coopkit._gradients.lines import Lines
from coopkit._gradients.reductions import of_reduction
from coopkit._gradients.scans import of_scan
from coopkit._op.backward import backward_of
from coopkit._operands.faults import Check, Fault
from coopkit._operands.fields import field_of
from coopkit._operands.groups import Grouping
from coopkit._operands.lookups import by_index
from coopkit._operands.sink import Results
from coopkit._operands.source import Items
from coopkit._operands.views import View
from coopkit._ring import bind
from coopkit._run.operation import operations

ROWS = 1 << 16
_OF_KEYS = (
    "hash_rows",
    "load_words",
    "count_words",
    "move_pairs",
    "mark_heads",
    "number_rows",
    "note_heads",
    "store_keys",
)


def bound(ring, *dtypes):
    return bind(ring, tuple(map(as_dtype, dtypes)))


class _Device:
    """Compiles nothing."""

    arch, multiprocessors = 90, 132

    def start_compiling(self, kernel, tune, form):
        return SimpleNamespace(done=lambda: True)

    def load(self, kernel, tune, form):
        return Function(0, tune.threads, 528)


class _Planner(CudaBackend):
    def __init__(self):
        gpu = SimpleNamespace(device=_Device(), deferred=SimpleNamespace(print_notices=lambda: None))
        super().__init__(GpuProgram(gpu, None), waits=False)
        self.entries, self.scratch_bytes = [], 0

    def scratch(self, dtype, shape):
        view = super().scratch(dtype, shape)
        self.scratch_bytes += view.size * dtype.size
        return view

    def launch(self, kernel, tune, blocks, arguments):
        self.entries.append((kernel, tune, self._flatten(arguments)[0]))


def planned(method, *arguments, arch=90):
    planner = _Planner()
    planner.device.arch = arch
    getattr(planner, method)(*arguments)
    return planner.entries


def array(dtype, *shape):
    return View.dense(0, dtype, shape)


def transposed(view):
    return view._replace(strides=(1, view.shape[0]))


def _reduce(ring, shape, axis):
    kept = tuple(length for k, length in enumerate(shape) if k != axis)
    out = [array(dtype, *kept).repeated((axis,), shape) for dtype in ring.outputs]
    return planned("reduce", _items(ring, *shape), Results.starting(ring, out), (axis,))[0]


def _scan(ring, shape, axis, exclusive=False, reverse=False, offsets=None, layout=lambda view: view):
    items, out = Items(ring, [layout(array(dtype, *shape)) for dtype in ring.inputs]), _results(ring, *shape).out
    return planned("scan", items, Results.starting(ring, out), (axis,), exclusive, reverse, offsets)[0]


def rolling(ring, shape, window, offsets=None):
    return planned("rolling", _items(ring, *shape), _results(ring, *shape), 0, window, offsets)


def _items(ring, *shape, **more):
    return Items(ring, [array(dtype, *shape) for dtype in ring.inputs], **more)


def _results(ring, *shape):
    return Results(ring, [array(dtype, *shape) for dtype in ring.outputs])


def segments(ring, *row, **more):
    return planned("segmented_reduce", _items(ring, ROWS, *row, **more), array(int32, 101), _results(ring, 100, *row))[
        0
    ]


def scan_groups(ring, size, rows):
    groups = Grouping(array(int32, rows), array(int32, rows), array(int32, size + 1))
    return planned("scan_groups", _items(ring, rows), _results(ring, rows), groups, False, False)


def backward_scan(ring, shape, axis, offsets=None):
    """The kernel that gives a scan's gradient, if it has the results at hand."""
    x, results = _items(ring, *shape).x, _results(ring, *shape).out
    lines = Lines(shape, (axis,), offsets, number=offsets and offsets.shape[0] - 1)
    planner, targets = _Planner(), {f"x{k}": each for k, each in enumerate(x)}
    of_scan(planner, Forward(ring, lines, x, results=results), results, targets)
    return planner.entries[-1]


def backward_reduction(ring, shape, axis, offsets=None):
    """The kernels that give the gradient of all its float fields."""
    lines = Lines(shape, (axis,), offsets, number=offsets and offsets.shape[0] - 1)
    x, planner = _items(ring, *shape).x, _Planner()
    cotangents = [array(each, *lines.shape) if each.kind == "f" else None for each in ring.outputs]
    of_reduction(planner, Forward(ring, lines, x), cotangents, {f"x{k}": each for k, each in enumerate(x)})
    return planner.entries


def planned_product(ring, dtypes, a_shape, b_shape):
    dtypes, planner = tuple(map(as_dtype, dtypes)), _Planner()
    a, b = ([array(dtype, *shape) for dtype in dtypes] for shape in (a_shape, b_shape))
    description = operations["matmul"].describe(bind(ring, dtypes, dtypes), a, b, False)
    description.plan(planner, [array(dtype, *shape) for shape, dtype in description.results], False)
    return planner


def planned_keys(rows, size, sorts_all):
    """Both steps for one column of float64, some of whose rows are dropped. `peak_bytes` includes the plan."""
    planner, operands, options, held = _Planner(), ([array(float64, rows)], [None]), ((False,), True), []
    planner.peak_bytes = 0
    steps = [(from_keys._hash, ()), (from_keys._index, (size, size + 1))]
    for step, more in [(from_keys._sort, ()), (from_keys._offsets, (size,))] if sorts_all else steps:
        description = step.describe(None, *operands, *options, *more)
        held += (out := [array(dtype, *shape) for shape, dtype in description.results])
        planner.scratch_bytes, operands = 0, (*operands, out[1:])
        description.plan(planner, out, False)
        taken = planner.scratch_bytes + sum(each.size * each.dtype.size for each in held)
        planner.peak_bytes = max(planner.peak_bytes, taken)
    return planner


def both_passes(name, ring, operands, options):
    """The kernels of a call in which every array of floats gets its gradient."""
    operation, wanted = operations[name], [tuple([True] * len(each)) if type(each) is list else () for each in operands]
    results = [array(dtype, *shape) for shape, dtype in operation.description(ring, operands, options).results]
    planner = _Planner()
    for call, given in ((operation, operands), (backward_of(operation, (*wanted, ())), (*operands, (), results))):
        description = call.description(ring, given, options)
        out = [View.dense(k, dtype, shape) for k, (shape, dtype) in enumerate(description.results, 1)]
        description.plan(planner, out, False)
    return planner.entries


def ring_kernels(ring):
    """The kernels that any ring can use."""
    return {
        "reduce": _reduce(ring, (ROWS,), 0),
        "reduce-columns": _reduce(ring, (ROWS, 64), 0),
        "scan": _scan(ring, (ROWS,), 0),
        "scan-rows": _scan(ring, (ROWS, 64), 1, exclusive=True),
        "scan-segments": _scan(ring, (ROWS,), 0, reverse=True, offsets=array(int64, 101)),
        "scan-columns": _scan(ring, (ROWS, 64), 0),
        "scan-transposed": _scan(ring, (ROWS, 99), 0, offsets=array(int64, 101), layout=transposed),
        "scan-groups": scan_groups(ring, 100, tuning.TABLE_ROWS)[-1],
        "rolling": rolling(ring, (ROWS,), 20)[-1],
        "segments": segments(ring),
        "plan-rows": segments(ring, 64, order=array(int32, ROWS)),
    }


def all_kernels(arch=90):
    """Only the atomics are planned differently for each `arch`."""
    sums, factor = bound(rings.PlusTimes(), np.float32), [View.of_number(np.float32(2), float32)]
    bytes_, maps = bound(None, np.int8), bind(rings.Affine(), (float32, float32), differentiates=True)
    values, index = array(float32, ROWS), array(int32, ROWS)
    matrix = {"gather": index, "gather_fault": Fault.COLUMNS}
    fill, atomics, spills = planned("scatter", _items(sums, ROWS, 4), index, _results(sums, 100, 4), False, arch=arch)
    many = _items(sums, ROWS << 4, 4), array(int64, ROWS << 4), _results(sums, 100, 4)
    count, _, move_first, _, _, move, offsets = planned("group", index, index, array(int32, 5000))
    taken = by_index(sums, [array(float32, 100, 64).through(index)])
    across = Items(sums, [transposed(array(float32, 99, 99))]), _results(sums, 99, 99)
    by_keys = {each[0].name: each for way in (False, True) for each in planned_keys(ROWS, 99, way).entries}
    count_buckets, _, deal_rows, *_ = scan_groups(sums, 10**5, tuning.DEALT_ROWS)
    maxima = bound(rings.Max(), np.float32)
    total_chunks, *_, roll_far = rolling(maxima, (ROWS,), 10**4)
    *_, mark_segments, roll_segments = rolling(maxima, (ROWS, 64), 100, array(int64, 101))
    products = bound(rings.Matrix(rings.PlusTimes, 4), np.float32)
    stacked = array(float32, ROWS, 4, 4).numbers((4, 4))
    _, join, *_, walk = planned("scan", Items(products, stacked), Results(products, stacked), (0,), False, False)
    counts = bound(rings.Count, np.float32)
    tally, _ = planned("scatter", _items(counts, 1 << 20), array(int32, 1 << 20), _results(counts, 256), False)
    logs, vectors = bind(rings.LogSumExp(), (float32,), differentiates=True), [array(float32, 32, 257, 32)]
    crf = both_passes("chain", logs, ([array(float32, 32, 32)], [array(float32, 32)], vectors, None), (False,))
    fields = [array(float32, 1536, 16), array(float32, 8, 4096, 1536, 1)]
    summed = both_passes("scan", maps, (fields, (), None), (1, False, False, -1, False))
    carry, _, carry_back = [each for each in crf if each[0].name == "carry_vectors"]
    walk_tiles, *_, walk_tiles_back = [each for each in summed if each[0].name == "walk_line_tiles"]
    return ring_kernels(sums) | {
        **{"carry": carry, "carry-back": carry_back, "line-tiles": walk_tiles, "line-tiles-back": walk_tiles_back},
        **{"walk": walk, "join": join, "tally": tally},
        **{name: by_keys[name] for name in _OF_KEYS},
        "rank-pairs": next(each for each in planned_keys(999, 99, True).entries if each[0].name == "rank_pairs"),
        "count-buckets": count_buckets,
        "deal": deal_rows,
        "total-chunks": total_chunks,
        "roll-far": roll_far,
        "mark-segments": mark_segments,
        "roll-segments": roll_segments,
        "reduce-spread": _reduce(sums, (100, 4095), 1),
        "reduce-columns-spread": _reduce(sums, (ROWS, 99), 0),
        "scan-columns-spread": _scan(sums, (ROWS, 99), 0),
        "scan-warp-rows": _scan(sums, (ROWS, 1024), 1, reverse=True),
        "scan-block-columns": _scan(sums, (8, 4096, 1536), 1),
        "backward": backward_scan(maps, (ROWS,), 0, array(int64, 101)),
        "backward-warp-rows": backward_scan(maps, (ROWS, 1024), 1),
        "backward-columns": backward_scan(maps, (ROWS, 64), 0),
        "scale": planned("scale", _items(sums, ROWS), _results(sums, ROWS), factor)[0],
        "scale-transposed": planned("scale", *across, factor)[0],
        "take-rows": planned("scale", taken, _results(sums, ROWS, 64))[0],
        "fill": fill,
        "narrow": planned("scatter", _items(bytes_, ROWS), index, _results(bytes_, 100), False)[-1],
        "counts": planned("for_each", subtract_neighbours, ROWS, Neighbours(field_of(index), index.data))[0],
        "validate": planned("validate", [Check(Fault.INDEX, index, 9, array(bool_, ROWS))], False, False)[0],
        "spmv": segments(sums, weights=[values], **matrix),
        "spmv-rows": segments(sums, 64, weights=[values.repeated((1,), (ROWS, 64))], **matrix),
        "matmul": planned_product(rings.MinPlus(), [np.float32], (4096, 4096), (4096, 4096)).entries[0],
        "matmul-tiny": planned_product(None, [np.float32], (ROWS, 4, 4), (ROWS, 4, 4)).entries[0],
        "atomics": atomics,
        "spills": spills,
        "cached-atomics": planned("scatter", *many, False, arch=arch)[1],
        "count-digits": count,
        "move-first": move_first,
        "move": move,
        "offsets": offsets,
    }
