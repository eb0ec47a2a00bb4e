"""Statistics and running totals by user, on a table of events. The users' ids are grouped once, as they are."""

from __future__ import annotations

from typing import Any

import numpy as np
from graphs import array_library

import coopkit
import rings


def by_user(users: Any, amounts: Any) -> tuple[dict[str, Any], Any]:
    """A row of statistics for each user, from one pass; and for each event, its user's total so far."""
    plan = coopkit.ScatterPlan.from_keys(users)
    statistics = plan.reduce(amounts, rings.Zip(rings.PlusTimes, rings.Max, rings.Welford(ddof=1)))
    return dict(zip(("user", "sum", "max", "count", "mean", "var"), (plan.keys, *statistics))), plan.scan(amounts)


if __name__ == "__main__":
    xp, random = array_library(), np.random.default_rng(0)
    users = random.choice(random.integers(0, 2**63, 10_000), 1_000_000)
    table, so_far = by_user(xp.asarray(users), xp.asarray(random.exponential(20, len(users))))
    best = int(table["sum"].argmax())
    print(f"of {len(table['user'])} users, {table['user'][best]} spent most, in {table['count'][best]} events")
    print(f"the last event took its user to {float(so_far[-1]):.2f}")
