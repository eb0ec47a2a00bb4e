"""Viterbi decoding of many sequences at once: a chain finds the best scores, and one product where they came from."""

from __future__ import annotations

from typing import Any

import numpy as np
from graphs import array_library

import coopkit
import rings


class Likeliest:
    """On logarithms: the best score of the ways into a state, and the state that it came from."""

    dt, zero = (np.float32, np.int32), (-np.inf, 0)
    mul = staticmethod(lambda score, transition: score + transition)
    lift = staticmethod(lambda score, state: (score, state))
    add = staticmethod(lambda a, b: b if b[0] > a[0] else a)


def decode(start: Any, transitions: Any, evidence: Any, xp: Any = np) -> Any:
    """The likeliest state at each time of each sequence. `evidence[time, sequence, state]` is a log-likelihood."""
    first = start + evidence[0]
    later = coopkit.chain(first, transitions, rings.MaxPlus, emissions=evidence[1:].swapaxes(0, 1))
    scores = xp.concatenate((first[None], later.swapaxes(0, 1)))
    origins = coopkit.matmul(scores[:-1], transitions, Likeliest)[1]
    states, sequences = [scores[-1].argmax(axis=1)], xp.arange(len(first))
    for origin in origins[::-1]:
        states.append(origin[sequences, states[-1]])
    return xp.stack(states[::-1])


if __name__ == "__main__":
    # A walk around a circle of 64 states, seen through noise.
    random, xp, circle = np.random.default_rng(0), array_library(), np.arange(64)
    hidden = random.integers(-1, 2, (200, 100)).cumsum(axis=0) % 64
    readings = np.eye(64)[hidden] + random.normal(0, 0.4, (*hidden.shape, 64))
    moves = np.where((circle - circle[:, None] + 1) % 64 < 3, np.log(1 / 3), -np.inf)
    start, transitions, evidence = (xp.asarray(each, np.float32) for each in (np.zeros(64), moves, readings / 0.4**2))
    right = float((decode(start, transitions, evidence, xp) == xp.asarray(hidden)).mean())
    print(f"decoding finds {right:.0%} of the states, and single readings {(readings.argmax(2) == hidden).mean():.0%}")
