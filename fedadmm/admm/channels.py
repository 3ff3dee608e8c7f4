"""Messages that are lost, late, noisy or short: the built-in channels, and the way through them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedadmm.admm.problem import Problem
from fedadmm.admm.state import State, end_numbers
from fedadmm.arrays import Flags, Floats, inner
from fedadmm.errors import InputError
from fedadmm.kernels.streams import stream_keys
from fedadmm.model.protocols import Channel, Messages
from fedadmm.options.fit import ChannelOptions

_SCALE_BYTES = 4
_LARGEST_QUEUE = 2**29  # numbers on their way, on all ranks
_VECTORS = ("previous", "queue")
_COUNTS = ("last_due", "sent_in", "newest", "bytes")


@dataclass
class Lossy(Channel):
    """Loses each direction of an edge on its own."""

    chance: float

    def transmit(self, messages: Messages) -> None:
        messages.lost |= messages.uniform() < self.chance


@dataclass
class Late(Channel):
    """Every delay from 0 to the longest is equally likely."""

    longest_delay: int

    def transmit(self, messages: Messages) -> None:
        messages.delay += (messages.uniform() * (self.longest_delay + 1)).astype(np.int64)


@dataclass
class Noisy(Channel):
    sigma: float

    def transmit(self, messages: Messages) -> None:
        messages.values += self.sigma * messages.normal(messages.values.shape[1])


@dataclass
class Quantized(Channel):
    """Sends the change since the last message, as small whole numbers and one scale.

    What rounding leaves out is part of the next change, so the error vanishes as the run settles.
    The scale is fitted by least squares, which keeps that error shorter than the change.
    """

    bits: int
    in_order = True

    def transmit(self, messages: Messages) -> None:
        change = (messages.values - messages.previous) * messages.scale
        if self.bits == 1:
            codes = np.where(change < 0, -1.0, 1.0)
        else:
            largest = np.abs(change).max(axis=1, keepdims=True)
            codes = np.rint(change / np.where(largest, largest, 1) * (2 ** (self.bits - 1) - 1))
        unit = (inner(codes, change) / np.maximum(inner(codes, codes), 1)).astype(np.float32)
        messages.values = messages.previous + unit[:, None] * codes / messages.scale
        messages.bytes[:] = -(-self.bits * change.shape[1] // 8) + _SCALE_BYTES


def channels_of(options: ChannelOptions) -> tuple[Channel, ...]:
    """Those that the options ask for, in the order in which a message meets them."""
    asked = (
        options.one_way_loss and Lossy(options.one_way_loss),
        options.delay and Late(options.delay),
        options.noise and Noisy(options.noise),
        options.compress_bits and Quantized(options.compress_bits),
        options.channel,
    )
    return tuple(one for one in asked if isinstance(one, Channel))


class Delivery:
    """Passes messages through the `channels`, on every edge alike, and keeps the late ones.

    Arrays have a row for each of this rank's ends of edges, in the order of ``block.ends >= 0``.
    Delays are simulated: a message goes to its receiver's rank at once, and waits there.
    """

    def __init__(
        self, problem: Problem, channels: Sequence[Channel], seed: int, width: int = 0
    ) -> None:
        """A message has `width` numbers; by default, as many as θ."""
        self.problem, self.block, self.channels = problem, problem.block, channels
        self.own = self.block.ends >= 0
        self.edge = np.nonzero(self.own)[0]
        self.sender, self.receiver = self.block.pairs[self.own], self.block.pairs[:, ::-1][self.own]
        self.keys = stream_keys(seed, "channel", end_numbers(self.block))
        self.longest_delay = sum(int(channel.longest_delay) for channel in channels)
        self.in_order = any(channel.in_order for channel in channels)
        count, p = len(self.edge), width or problem.task.p
        if 2 * len(problem.task.graph.edges) * self.longest_delay * p > _LARGEST_QUEUE:
            raise InputError(
                f"Messages up to {self.longest_delay:,} rounds late would not fit in memory. Give "
                "a shorter --delay."
            )
        self.previous = np.zeros((count, p))
        self.last_due = np.zeros(count)
        """The round in which the last message from each end arrives."""
        self.queue = np.zeros((count, self.longest_delay + 1, p))
        self.sent_in = np.zeros(self.queue.shape[:2])
        """The round in which each waiting message was sent. Slots go round by the round due."""
        self.newest = np.zeros(count)
        """The round in which the newest message that each end has received was sent."""
        self.bytes = np.zeros(count)
        """What each end has sent so far."""

    def deliver(self, round: int, values: Floats, live: Flags | None) -> tuple[Floats, Flags]:
        """Send `values` along the `live` edges. Returns what each end hears, and which ends do.

        A message that a newer one has overtaken is dropped.
        """
        parcels = np.zeros((len(self.own), 2, values.shape[1] + 1))
        parcels[self.own] = self._transmit(round, values, live)
        self.block.start_exchange(parcels, live)()
        received, depth = parcels[:, ::-1][self.own], self.longest_delay + 1
        ends = np.flatnonzero(received[:, -1])
        slots = received[ends, -1].astype(np.int64) % depth
        self.queue[ends, slots], self.sent_in[ends, slots] = received[ends, :-1], round
        sent_in = self.sent_in[:, round % depth]
        arrived = sent_in > self.newest
        np.maximum(self.newest, sent_in, out=self.newest)
        return self.queue[:, round % depth], arrived

    def restart(self, round: int, values: Floats) -> None:
        """Drop the messages on their way, which were meant for another ρ.

        Where messages build on each other, the ends begin anew from `values`, sent in full.
        """
        self.newest[:] = self.last_due[:] = round
        if self.in_order:
            self.previous = values.copy()
            self.bytes += values.itemsize * values.shape[1]

    def save(self, state: State) -> None:
        state.per_end |= {name: self.problem.outward(getattr(self, name)) for name in _VECTORS}
        state.per_end |= {name: getattr(self, name).copy() for name in _COUNTS}

    def restore(self, state: State) -> None:
        for name in _VECTORS:
            setattr(self, name, self.problem.inward(state.per_end[name]))
        for name in _COUNTS:
            setattr(self, name, state.per_end[name].copy())

    def _transmit(self, round: int, values: Floats, live: Flags | None) -> Floats:
        """Each message as it will arrive, followed by the round in which it does; 0 for never."""
        count, p = values.shape
        sending = np.ones(count, dtype=bool) if live is None else live[self.edge]
        scale, delay = np.resize(np.sqrt(self.problem.metric), p), np.zeros(count, np.int64)
        sent = self.sender.copy(), self.receiver.copy(), values.copy(), self.previous.copy(), scale
        messages = Messages(round, *sent, delay, ~sending, np.full(count, 8.0 * p), self.keys)
        for channel in self.channels:
            channel.transmit(messages)
            self._check(channel, messages, values.shape)
        self.bytes += sending * messages.bytes
        passing, due = sending & ~np.asarray(messages.lost, dtype=bool), round + messages.delay
        if self.in_order:
            due = np.maximum(due, self.last_due)
        self.last_due = np.where(passing, due, self.last_due)
        self.previous[passing] = messages.values[passing]
        return np.column_stack([messages.values, due * passing])

    def _check(self, channel: Channel, messages: Messages, shape: tuple[int, ...]) -> None:
        name, delay = type(channel).__name__, np.asarray(messages.delay)
        if np.shape(messages.values) != shape:
            raise InputError(
                f"{name} gave values of shape {np.shape(messages.values)}; keep their {shape}."
            )
        if not ((delay >= 0) & (delay <= self.longest_delay) & (delay % 1 == 0)).all():
            raise InputError(
                f"{name} must delay by whole rounds, from 0 to its longest_delay, which is "
                f"{channel.longest_delay}. Raise that, or shorten the delays."
            )
