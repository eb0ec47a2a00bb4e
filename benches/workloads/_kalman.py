"""A Kalman filter as a scan, in any number of dimensions. `examples/kalman.py` explains its fields."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np


def kalman_ring(size: int) -> Any:
    vector, matrix = np.dtype((np.float32, size)), np.dtype((np.float32, (size, size)))

    def add(p: Any, q: Any) -> Any:
        (A, b, C, eta, J), (A2, b2, C2, eta2, J2) = p, q
        M = np.linalg.inv(np.eye(size, dtype=np.float32) + C @ J2)
        ahead, behind = A2 @ M, (M @ A).T
        return (
            ahead @ A,
            ahead @ (b + C @ eta2) + b2,
            ahead @ C @ A2.T + C2,
            behind @ (eta2 - J2 @ b) + eta,
            behind @ J2 @ A + J,
        )

    return SimpleNamespace(dt=(matrix, vector, matrix, vector, matrix), zero=(np.eye(size), 0, 0, 0, 0), add=add)


def batched_add(inverse: Callable[[Any], Any], eye: Any) -> Callable[[Any, Any], Any]:
    """The same on whole arrays of torch or of JAX."""

    def times(matrix: Any, vector: Any) -> Any:
        return (matrix * vector[..., None, :]).sum(-1)

    def add(p: Any, q: Any) -> Any:
        (A, b, C, eta, J), (A2, b2, C2, eta2, J2) = p, q
        M = inverse(eye + C @ J2)
        ahead, behind = A2 @ M, (M @ A).mT
        mean, information = times(ahead, b + times(C, eta2)) + b2, times(behind, eta2 - times(J2, b)) + eta
        return ahead @ A, mean, ahead @ C @ A2.mT + C2, information, behind @ J2 @ A + J

    return add


def random_steps(size: int, *shape: int) -> tuple[np.ndarray, ...]:
    rng, eye = np.random.default_rng(0), np.eye(size)
    A, C, J = rng.normal(0, 0.1, (3, *shape, size, size))
    b, eta = rng.normal(size=(2, *shape, size))
    return tuple(
        each.astype(np.float32)
        for each in (0.9 * eye + A, b, 0.1 * eye + C @ C.swapaxes(-1, -2), eta, 0.1 * eye + J @ J.swapaxes(-1, -2))
    )


def symmetric(fields: Any) -> tuple[Any, ...]:
    """`add` is associative only while `C` and `J` are symmetric, so only that part of their gradients counts."""
    A, b, C, eta, J = fields
    return A, b, (C + C.swapaxes(-1, -2)) / 2, eta, (J + J.swapaxes(-1, -2)) / 2
