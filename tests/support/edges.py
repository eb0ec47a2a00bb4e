"""The operation behind `coopkit.torch.gather`, on any library's arrays."""

import rings
from coopkit._api.gathers import lift_fields
from coopkit._run.perform import run


def lift_edges(ring, x, gather, choices, reports=False):
    return run(lift_fields, ring, (x, gather, ()), (choices, reports, True))


def take_rows(x, index, reports=False):
    return lift_edges(rings.PlusTimes(x.dtype), (x,), (index,), (0,), reports)
