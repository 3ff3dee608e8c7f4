"""Random numbers that are a pure function of (seed, purpose, device, counter).

No generator state exists, so a draw is the same on any rank, in any order and after a restart.
"""

import zlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedadmm.arrays import Floats, Ints
from fedadmm.kernels import backend

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def mix(key: ArrayLike, counter: ArrayLike) -> NDArray[np.uint64]:
    """Output number `counter` of the SplitMix64 generator that starts at `key`."""
    z = np.array(counter, ndmin=1).astype(np.uint64) + np.uint64(1)
    z = np.asarray(key, dtype=np.uint64) + z * _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def stream_keys(seed: int, purpose: str, ids: ArrayLike) -> NDArray[np.uint64]:
    """The key of one stream for each of `ids`: numbers of devices, edges or groups."""
    return mix(mix(seed, zlib.crc32(purpose.encode())), ids)


def uniform(keys: ArrayLike, counter: ArrayLike) -> Floats:
    """Draw number `counter`, in [0, 1), of each stream. The arguments broadcast."""
    return (mix(keys, counter) >> np.uint64(11)).astype(np.float64) * 2.0**-53


def draw(keys: NDArray[np.uint64], counters: Ints) -> Floats:
    """`uniform` for a vector of keys, with a row for each of the `counters`."""
    if not backend.core:
        return uniform(keys, counters[:, None])
    out = np.empty((len(counters), len(keys)))
    backend.core.draws(*out.shape, keys, counters, out)
    return out


def sample(keys: NDArray[np.uint64], n: Ints, size: int) -> Ints:
    """For each key, `size` distinct numbers below its n ≥ size, by Floyd's algorithm."""
    picks = np.empty((len(keys), size), dtype=np.int64)
    for k in range(size):
        last = n - size + k
        pick = (uniform(keys, k) * (last + 1)).astype(np.int64)
        picks[:, k] = np.where((picks[:, :k] == pick[:, None]).any(axis=1), last, pick)
    return picks
