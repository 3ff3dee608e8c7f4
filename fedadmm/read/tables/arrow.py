"""Between Arrow and NumPy through buffers. pyarrow's own conversions would import pandas."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from fedadmm.arrays import Flags, Floats, Ints

Array: TypeAlias = Any
"""An Arrow array, whole or in chunks."""

_MANY = 10_000


def from_numpy(values: NDArray[Any]) -> Array:
    values = np.ascontiguousarray(values)
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(data)])


def from_text(text: bytes, offsets: Ints | None = None) -> Array:
    """The strings ``text[offsets[i]:offsets[i + 1]]``, or `text` as one, without a copy."""
    offsets = np.array([0, len(text)], np.int64) if offsets is None else offsets
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def from_strings(strings: Sequence[str]) -> Array:
    text = "".join(strings).encode(errors="replace")
    each = strings if text.isascii() else (one.encode(errors="replace") for one in strings)
    return from_text(text, np.append(0, np.fromiter(map(len, each), np.int64)).cumsum())


def joined(lines: Array) -> bytes:
    """The text that has these `lines`."""
    whole = pa.LargeListArray.from_arrays(from_numpy(np.array([0, len(lines)])), lines)
    return bytes(pc.binary_join(whole, from_strings(["\n"])[0])[0].as_buffer())


def to_numpy(array: Array, dtype: DTypeLike, null: Any = 0) -> NDArray[Any]:
    """A new NumPy array, with `null` where the Arrow array holds nothing."""
    parts = filter(len, chunks(pc.cast(array, pa.from_numpy_dtype(dtype), safe=False)))
    views = (np.frombuffer(x.buffers()[1], dtype, x.offset + len(x))[x.offset :] for x in parts)
    values = np.concatenate([np.empty(0, dtype), *views])
    if array.null_count:
        values[to_flags(pc.is_null(array))] = null
    return values


def to_flags(array: Array) -> Flags:
    return to_numpy(array, np.uint8).view(bool)


def to_floats(array: Array) -> Floats:
    return to_numpy(array, np.float64, np.nan)


def as_floats(array: Array) -> Floats:
    """Without a copy where that can be done, and then not to be written to."""
    first, *others = chunks(array) or [array]
    if others or array.type != pa.float64() or array.null_count or not len(array):
        return to_floats(array)
    values = np.frombuffer(first.buffers()[1], np.float64, len(first), 8 * first.offset)
    values.flags.writeable = False
    return values


def matching(strings: Array, pattern: str) -> Flags:
    """Where the regular expression `pattern` is found, whatever the letter case."""
    return to_flags(pc.match_substring_regex(strings, pattern, ignore_case=True))


def is_text(array: Array) -> bool:
    return bool(pa.types.is_string(array.type) or pa.types.is_large_string(array.type))


def holds_byte(strings: Array, byte: bytes) -> bool:
    """Whether any of `strings` contains `byte`; much faster than a search in each."""
    for chunk in filter(len, chunks(strings)):
        _, offsets, data = chunk.buffers()
        ends = np.frombuffer(offsets, np.int32 if chunk.type == pa.string() else np.int64)
        if data and byte in bytes(data[ends[chunk.offset] : ends[chunk.offset + len(chunk)]]):
            return True
    return False


def chunks(array: Array) -> list[Array]:
    return list(array.chunks) if isinstance(array, pa.ChunkedArray) else [array]


def _small_numerals(array: Array) -> Ints | None:
    """The values, if all are written as 0, 1, 2, ... are, and there is room for a count of each."""
    if array.null_count or not is_text(array) or not pc.all(pc.ascii_is_decimal(array)).as_py():
        return None
    lengths = to_numpy(pc.binary_length(array), np.int32)
    if lengths.max() > 9 or (to_flags(pc.starts_with(array, "0")) & (lengths > 1)).any():
        return None
    values = to_numpy(array, np.int64)
    return values if values.max() < 4 * len(values) else None


def factorized(array: Array) -> tuple[Ints, Array]:
    """Each entry's position among the distinct values (-1 for a null), and those values.

    Many distinct values come sorted, which spares all later steps their jumps through memory.
    """
    if len(array) > _MANY and (values := _small_numerals(array)) is not None:  # without hashing
        present = np.bincount(values) > 0
        distinct = from_numpy(np.flatnonzero(present)).cast(array.type)
        return (np.cumsum(present) - 1)[values], distinct
    parts = chunks(pc.dictionary_encode(array))
    if not parts:
        return np.zeros(0, np.int64), from_strings([])
    codes = to_numpy(pa.chunked_array([part.indices for part in parts]), np.int64, -1)
    distinct = parts[-1].dictionary
    if len(distinct) <= _MANY:
        return codes, distinct
    order = pc.sort_indices(distinct)
    return np.append(np.argsort(to_numpy(order, np.int64)), -1)[codes], distinct.take(order)
