"""Our call for a case, and the step that runs any side's call with or without its gradient."""

from collections.abc import Callable
from typing import Any

import coopkit
from benches._arrays import fields
from benches.peers.libraries import require
from benches.workloads.sweep.algebra import State
from benches.workloads.sweep.inputs import ALPHA, Inputs

Call = Callable[[], Any]
# From the fields of `x` to an array, or to a tuple of the ring's fields with None for those that it does not give.
Function = Callable[..., Any]


def ours(inputs: Inputs) -> Function:
    """For a time on the device, the calls must not wait for their checks."""
    case, ring, options = inputs.case, inputs.case.algebra.ring(), {"check": inputs.case.by_wall_clock}
    if case.ring in ("PlusTimes", "Product") and case.dtype.startswith("int"):
        ring = type(ring)(case.dtype)  # the peers are told to keep the dtype too, and not to widen their totals
    plan: Any = coopkit.ScatterPlan(inputs.index, case.groups) if case.operation.startswith("plan") else None
    sources = coopkit.ScatterPlan(inputs.gather, case.groups) if case.operation == "plan.reduce" else None
    call = {
        "reduce": lambda x: coopkit.reduce(x, ring, axis=case.axis),
        "scan": lambda x: coopkit.scan(x, ring, axis=case.axis),
        "scale": lambda x: coopkit.scale(x, ALPHA, ring),
        "segmented_reduce": lambda x: coopkit.segmented_reduce(x, inputs.offsets, ring, **options),
        "segmented_scan": lambda x: coopkit.segmented_scan(x, inputs.offsets, ring, **options),
        "scatter_reduce": lambda x: coopkit.scatter_reduce(x, inputs.index, case.groups, ring, **options),
        "spmv": lambda x: coopkit.spmv((inputs.offsets, inputs.columns, inputs.values), x, ring, **options),
        "rolling": lambda x: coopkit.rolling(x, case.window, ring, axis=case.axis),
        "rolling(by)": lambda x: coopkit.rolling(x, case.window, ring, axis=case.axis, by=inputs.times, **options),
        "from_keys": lambda x: coopkit.ScatterPlan.from_keys(inputs.labels).reduce(x, ring),
        "plan.reduce": lambda x: plan.reduce(x, ring, gather=sources, weights=inputs.weights, **options),
        "plan.scan": lambda x: plan.scan(x, ring),
        "plan.rolling": lambda x: plan.rolling(x, case.window, ring),
        "matmul": lambda x: coopkit.matmul(inputs.matrix, x, ring),
        "chain": lambda x: coopkit.chain(inputs.start, inputs.matrix, ring, emissions=x),
    }[case.operation]
    if len(inputs.x) == 1 and case.algebra.results is None:  # the peers' small calls pay for no wrapper either
        return call
    return lambda *x: fields(call(x if len(x) > 1 else x[0]))[: case.algebra.results]


def with_gradients(inputs: Inputs, results: State, leaves: State) -> State:
    """The results, and then the gradients of the last float among them."""
    shown = next(each for each in reversed(results) if each is not None and each.is_floating_point())
    cotangent = inputs.cotangent(shown)
    found = require("torch").autograd.grad(shown, leaves, cotangent, materialize_grads=True)
    # As `backward` does, for a gradient that only repeats other memory.
    gradients = [
        each.clone() if 0 in each.stride() or each.data_ptr() == cotangent.data_ptr() else each for each in found
    ]
    return *(each if each is None else each.detach() for each in results), *gradients


def step(inputs: Inputs, function: Function | None) -> Call | None:
    if function is None:
        return None
    if not inputs.case.trains:
        return lambda: function(*inputs.x)
    leaves = tuple(each.detach().requires_grad_() for each in inputs.x)
    return lambda: with_gradients(inputs, fields(function(*leaves)), leaves)
