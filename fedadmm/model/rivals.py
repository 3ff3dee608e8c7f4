"""Rivals of FedADMM from the literature, written as a user would write an `Algorithm`."""

from dataclasses import dataclass

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.errors import InputError
from fedadmm.model.penalties import Squared
from fedadmm.model.protocols import Algorithm, Peers

_NEAR = 1e-8  # half the digits: the prox then gives a subgradient this near, and this precisely


def step_size(peers: Peers, steep: float, t: float, step: float | None) -> float:
    """1/(steep + t/step): stable at first, and then falling like step/t, by default 2/(μt)."""
    return 1 / (steep + t * (1 / step if step else peers.convexity / 2))


@dataclass
class Subgradient(Algorithm):
    """θ_u ← θ_u − η_t·[g_u + Σ_v strength_uv·∂φ(θ_u − θ_v)], at the θ_v that was last heard.

    Nedić and Ozdaglar, "Distributed subgradient methods for multi-agent optimization" (2009), with
    the penalty in place of their averaging. As for `sgd`, the answer is an average.
    """

    step: float | None = None
    decay: float = 1.0
    """The step size falls like 1/t^decay."""

    def start(self, peers: Peers) -> None:
        peers.memory.update(heard=peers.theta[peers.owner], average=peers.theta.copy())

    def send(self, peers: Peers) -> Floats:
        return peers.theta[peers.owner]

    def receive(self, peers: Peers, heard: Floats, arrived: Flags) -> Floats:
        peers.memory["heard"][arrived] = heard[arrived]
        gaps = peers.theta[peers.owner] - peers.memory["heard"]
        slopes = (gaps - peers.penalty.prox(gaps, np.full_like(gaps, _NEAR))) / _NEAR
        steep = peers.smoothness + 2 * peers.largest_strength * (not peers.penalty.fuses)
        eta = step_size(peers, steep, peers.round**self.decay, self.step)
        descent = peers.gradient(peers.theta) + peers.total(peers.strength * slopes)
        theta, average = peers.theta - eta * descent, peers.memory["average"]
        average += peers.online * 4 / (peers.round + 3) * (theta - average)
        return theta

    def answer(self, peers: Peers) -> Floats:
        return peers.memory["average"]


@dataclass
class GradientTracking(Algorithm):
    """θ ← W(θ − η·y), and y ← Wy + the change in the gradient, so that y tracks the mean gradient.

    Di Lorenzo and Scutari, "NEXT: in-network nonconvex optimization" (2016). It finds one model for
    all connected devices, whatever λ. The step size falls only if the gradients are noisy.
    """

    step: float | None = None

    def start(self, peers: Peers) -> None:
        peers.memory.update(y=np.zeros_like(peers.theta), gradient=np.zeros_like(peers.theta))

    def send(self, peers: Peers) -> Floats:
        y, before = peers.memory["y"], peers.memory["gradient"]
        change = peers.online * (peers.gradient(peers.theta) - before)
        y += change
        before += change
        eta = step_size(peers, 2 * peers.smoothness, peers.round * peers.noisy, self.step)
        eta = eta if peers.noisy else self.step or eta
        peers.memory["own"] = np.hstack([peers.theta - eta * y, y])
        return peers.memory["own"][peers.owner]

    def receive(self, peers: Peers, heard: Floats, arrived: Flags) -> Floats:
        own = peers.memory["own"]
        mixed = own + peers.total(peers.mixing * (heard - own[peers.owner]))
        theta, peers.memory["y"] = np.hsplit(mixed, 2)
        return theta


@dataclass
class FedU(Algorithm):
    """R local steps of size η, and then θ_u ← θ_u − ηR·Σ_v strength_uv·(θ_u − θ_v).

    Dinh et al., "A new look and convergence rate of federated multitask learning with Laplacian
    regularization" (2022), in its decentralized form. A constant step is biased: ours falls.
    """

    step: float | None = None
    local_steps: int = 5

    def start(self, peers: Peers) -> None:
        if not isinstance(peers.penalty, Squared):
            raise InputError('FedU smooths, and does not fuse. Give it penalty="squared".')

    def eta(self, peers: Peers) -> float:
        steep = peers.smoothness + 2 * self.local_steps * peers.largest_strength
        return step_size(peers, steep, peers.round * self.local_steps, self.step)

    def send(self, peers: Peers) -> Floats:
        for _ in range(self.local_steps):
            peers.theta -= self.eta(peers) * peers.gradient(peers.theta)
        return peers.theta[peers.owner]

    def receive(self, peers: Peers, heard: Floats, arrived: Flags) -> Floats:
        pull = peers.total(peers.strength * (heard - peers.theta[peers.owner]))
        return peers.theta + self.eta(peers) * self.local_steps * pull


RIVALS = {"subgradient": Subgradient, "gradient-tracking": GradientTracking, "fedu": FedU}
