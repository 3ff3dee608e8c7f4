"""The built-in channels: messages that are lost, late, noisy or short."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedadmm.arrays import inner
from fedadmm.model.protocols import Channel, Messages

_SCALE_BYTES = 4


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


def is_built_in(channel: Channel) -> bool:
    return type(channel).__module__ == __name__


def channels_of(options: Any) -> tuple[Channel, ...]:
    """Those that the options ask for, in the order in which a message meets them."""
    asked = (
        options.one_way_loss and Lossy(options.one_way_loss),
        options.delay and Late(options.delay),
        options.noise and Noisy(options.noise),
        options.compress_bits and Quantized(options.compress_bits),
        options.channel,
    )
    return tuple(one for one in asked if isinstance(one, Channel))
