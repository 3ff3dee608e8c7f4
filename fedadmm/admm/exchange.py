"""The exchange: the two ends of an edge trade one message each way."""

from collections.abc import Callable

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.network.block import Block


class Exchange:
    """Delivers `messages`, of shape (E, 2, p). Inside a rank both ends read the same array."""

    def __init__(self, block: Block, messages: Floats) -> None:
        self.block, self.messages = block, messages
        self._own, self._far = messages[block.cut].swapaxes(0, 1)
        self._sent, self._heard = np.empty((2, *self._own.shape))
        self._outgoing = {rank: self._sent[edges] for rank, edges in block.groups.items()}
        self._incoming = {rank: self._heard[edges] for rank, edges in block.groups.items()}

    def start(self, live: Flags | None = None) -> Callable[[], None]:
        """Send own ends' messages along the `live` edges; return the wait for the far ends'."""
        if live is not None or not self._outgoing:
            return self.block.start_exchange(self.messages, live)
        self._sent[...] = self._own
        self._wait = self.block.world.start_exchange(self._outgoing, self._incoming)
        return self._finish

    def _finish(self) -> None:
        self._wait()
        self._far[...] = self._heard

    def agreed(self, values: Floats) -> Floats:
        """A number per edge that both ends computed, made equal to the last bit on any CPUs."""
        both = np.column_stack([values, values])
        self.block.start_exchange(both)()
        return np.maximum(both[:, 0], both[:, 1])
