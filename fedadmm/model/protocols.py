"""What a user may write of a round: the node step or all of it, who is present, and the channel.

Each is called on every rank, for all of that rank's devices or messages at once.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.kernels.streams import mix, uniform
from fedadmm.model.penalties import Penalty


class RoundState(NamedTuple):
    """A run after some round. Arrays follow `devices`, which are this rank's."""

    round: int
    devices: list[str]
    coef: Floats
    """The solver's answer so far, in the user's units, with any intercept first."""
    present: Flags
    bytes_sent: int
    """All that this rank has sent to other ranks, set-up and checks included."""


class Devices(Protocol):
    """This rank's devices. Arrays have a row for each, in standardized units.

    f_u is a device's risk with any ridge, pull or l1 term.
    """

    round: int
    theta: Floats
    memory: dict[str, Floats]
    """Empty at first, and kept from round to round."""

    def gradient(self, theta: Floats) -> Floats:
        """∇f_u, on a fresh minibatch if there is a batch size. It is weighted for absence."""

    def hessian(self, theta: Floats) -> Floats:
        """∇²f_u, a matrix for each device."""

    def prox(self, centre: Floats, weight: Floats | float) -> Floats:
        """The minimiser of f_u(θ) + ½·weight·‖θ − centre‖²."""


class Nodes(Devices, Protocol):
    """Device u's task in a round is to lower f_u(θ) + ½·weight_u·‖θ − target_u‖²."""

    target: Floats
    """The mean over u's edges of β_uv + α_uv/ρ."""
    weight: Floats
    """ρ·degree, as a column."""
    largest_weight: float
    """The largest on any rank."""


class Solver(ABC):
    """A node step. The edge step, the messages and the checks stay as they are."""

    primal_dual = False
    """Whether edges see 2θ − θ_old, as in the primal–dual method, so that β_uv is the last θ_u."""

    @abstractmethod
    def step(self, nodes: Nodes) -> Floats:
        """The new θ."""


class Peers(Devices, Protocol):
    """The task is to minimise Σ_u f_u(θ_u) + Σ_edges strength·φ(θ_u − θ_v).

    A link is an edge as one of its ends sees it. Arrays by link have a row for each on this rank.
    """

    owner: Ints
    """By link, its device's row."""
    strength: Floats
    """By link, V·λ·w_uv, as a column."""
    mixing: Floats
    """By link, the lazy Metropolis weight 1/(2·the larger degree), as a column."""
    penalty: Penalty
    online: Flags
    """By device, as a column. An offline one keeps its θ whatever is returned."""
    smoothness: float
    """L: the most curvature that `gradient` meets on any rank."""
    convexity: float
    """μ: the least curvature of the pooled loss."""
    largest_strength: float
    """The largest sum over a device's links, on any rank."""
    noisy: bool
    """Whether `gradient` is random, through minibatches or idle devices."""

    def total(self, values: Floats) -> Floats:
        """By device, the sum of its links' rows."""


class Algorithm(ABC):
    """A whole round, in place of ADMM's: each device sends to its neighbours, and then receives."""

    def start(self, peers: Peers) -> None:  # noqa: B027
        """Fill ``peers.memory``, before the first round."""

    @abstractmethod
    def send(self, peers: Peers) -> Floats:
        """A message for each link. They may have any one length."""

    @abstractmethod
    def receive(self, peers: Peers, heard: Floats, arrived: Flags) -> Floats:
        """The new θ. A link where nothing has `arrived` has `heard` its own message."""

    def answer(self, peers: Peers) -> Floats:
        """What to report, such as an average of the iterates."""
        return peers.theta


class Availability(ABC):
    """A process that decides who is present."""

    @abstractmethod
    def probability(self, state: RoundState) -> ArrayLike:
        """Each device's chance of being present in the round after `state`; 0 and 1 are certain."""


@dataclass
class Messages:
    """What this rank's devices send in one round, a row for each edge and direction."""

    round: int
    sender: Ints
    receiver: Ints
    """Both are positions among all devices of the fit."""
    values: Floats
    previous: Floats
    """The last values that were not lost, which the receiver also has or will have."""
    scale: Floats
    """Per column, the factor that makes errors in different columns equally harmful."""
    delay: Ints
    lost: Flags
    bytes: Floats
    keys: NDArray[np.uint64]
    draws: int = 0

    def uniform(self, columns: int | None = None) -> Floats:
        """Fresh numbers in [0, 1), one or a row for each message, the same on any ranks."""
        self.draws += 1
        keys = mix(mix(self.keys, self.round), self.draws)
        return uniform(keys, 0) if columns is None else uniform(keys[:, None], np.arange(columns))

    def normal(self, columns: int | None = None) -> Floats:
        """Likewise from the standard normal distribution, by Box and Muller's method."""
        radius = np.sqrt(-2 * np.log1p(-self.uniform(columns)))
        return np.asarray(radius * np.cos(2 * np.pi * self.uniform(columns)))


class Channel(ABC):
    """What happens to messages on their way."""

    longest_delay = 0
    """In rounds."""
    in_order = False
    """Whether a message waits for those before it, as it must if it builds on `previous`."""

    @abstractmethod
    def transmit(self, messages: Messages) -> None:
        """Change any of ``messages.values``, ``.delay``, ``.lost`` and ``.bytes``."""
