"""The exchange: the two ends of an edge trade one message each way."""

from collections.abc import Callable

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.network.block import Block


class Exchange:
    """Delivers `messages`, of shape (E, 2, p). Inside a rank both ends read the same array."""

    def __init__(self, block: Block, messages: Floats) -> None:
        self.block, self.messages = block, messages

    def start(self, live: Flags | None = None) -> Callable[[], None]:
        """Send own ends' messages along the `live` edges; return the wait for the far ends'."""
        return self.block.start_exchange(self.messages, live)

    def agreed(self, values: Floats) -> Floats:
        """A number per edge that both ends computed, made equal to the last bit on any CPUs."""
        both = np.column_stack([values, values])
        self.block.start_exchange(both)()
        return np.maximum(both[:, 0], both[:, 1])
