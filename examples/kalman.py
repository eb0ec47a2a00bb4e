"""A Kalman filter as one scan, so that all its steps run in parallel, and its noise levels learnt through that scan.

The algebra is that of Särkkä and García-Fernández, "Temporal Parallelization of Bayesian Smoothers" (2021).
"""

from typing import Any, NamedTuple

import numpy as np
import torch

import coopkit

VECTOR, MATRIX = np.dtype((np.float32, 2)), np.dtype((np.float32, (2, 2)))
# A place and a speed, of which only the place is seen.
MOTION, SENSOR = torch.tensor([[1, 0.1], [0, 1]]), torch.tensor([1.0, 0])


class Steps(NamedTuple):
    """After some steps the state is normal, with mean `A @ before + b` and covariance `C`.

    `eta` and `J` are what their readings say of the state before them, in information form.
    """

    A: Any
    b: Any
    C: Any
    eta: Any
    J: Any


class Kalman:
    dt, zero = Steps(MATRIX, VECTOR, MATRIX, VECTOR, MATRIX), Steps(np.eye(2), 0, 0, 0, 0)

    def add(p, q):
        M = np.linalg.inv(np.eye(2, dtype=np.float32) + p.C @ q.J)
        return Steps(
            q.A @ M @ p.A,
            q.A @ M @ (p.b + p.C @ q.eta) + q.b,
            q.A @ M @ p.C @ q.A.T + q.C,
            p.A.T @ M.T @ (q.eta - q.J @ p.b) + p.eta,
            p.A.T @ M.T @ q.J @ p.A + p.J,
        )


def filtered(readings, drift, noise):
    """The mean and the covariance of the state after each reading, along the last axis. The state starts at 0."""
    motion, sensor, eye = (each.to(readings.device) for each in (MOTION, SENSOR, torch.eye(2)))
    spread = drift * sensor @ sensor + noise
    gain, seen = drift * sensor / spread, sensor @ motion
    kept, readings = eye - torch.outer(gain, sensor), readings[..., None]
    # The matrices are the same for every step, and broadcast.
    steps = Steps(
        kept @ motion, gain * readings, kept * drift, seen * readings / spread, torch.outer(seen, seen) / spread
    )
    totals = coopkit.scan(steps, Kalman, axis=-1)
    return totals.b, totals.C


def loss(readings, drift, noise):
    """Minus the log likelihood of each reading given those before it, up to a constant."""
    mean, covariance = filtered(readings[..., :-1], drift, noise)
    seen = (SENSOR @ MOTION).to(readings.device)
    variance = covariance @ seen @ seen + drift + noise
    return ((readings[..., 1:] - mean @ seen) ** 2 / variance + variance.log()).mean()


def simulate(count, length, drift, noise):
    state, readings = torch.zeros(count, 2), []
    for _ in range(length):
        state = state @ MOTION.T + drift**0.5 * torch.randn(count, 2)
        readings.append(state @ SENSOR + noise**0.5 * torch.randn(count))
    return torch.stack(readings, -1)


def learn(readings, steps=80):
    logarithms = torch.zeros(2, device=readings.device, requires_grad=True)
    optimiser = torch.optim.Adam([logarithms], 0.15, betas=(0.7, 0.9))
    for _ in range(steps):
        optimiser.zero_grad()
        loss(readings, *logarithms.exp()).backward()
        optimiser.step()
    return logarithms.exp().tolist()


if __name__ == "__main__":
    torch.manual_seed(0)
    data = simulate(64, 200, drift=0.05, noise=0.5).to("cuda" if torch.cuda.is_available() else "cpu")
    print("learnt a drift of {:.3f} and a noise of {:.3f}, where 0.05 and 0.5 made the data".format(*learn(data)))
