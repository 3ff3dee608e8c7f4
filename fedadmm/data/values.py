"""Numbers and ids as Python passes them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError
from fedadmm.model.sparse import Sparse


def column_names(x: Any) -> list[str] | None:
    names = getattr(x, "column_names", None) or getattr(x, "columns", None)
    return None if names is None else [str(name) for name in names]


def as_array(values: Any) -> NDArray[Any]:
    """NumPy alone would make bytes of Arrow's UUIDs, and large integers of nanosecond times."""
    if hasattr(getattr(values, "type", None), "extension_name"):
        return np.fromiter(values.to_pylist(), object)
    array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
    if array.dtype.kind == "m":
        return array.astype("m8[us]")
    return array.astype("M8[us]") if array.dtype == "M8[ns]" else array


def numbers(values: Any, what: str) -> Floats:
    """`values` as finite floats."""
    try:
        array = as_array(values)
        if array.dtype.kind in "cmM" or array.ndim == 0:
            raise TypeError
        array = np.ascontiguousarray(array, dtype=np.float64)
        if isinstance(values, np.ma.MaskedArray):
            array = np.where(values.mask, np.nan, array)
    except (TypeError, ValueError):
        raise InputError(
            f"{what} must be an array of numbers, none missing. Drop or encode text and dates."
        ) from None
    if not np.isfinite(array).all():
        raise _not_finite(what, array, *np.argwhere(~np.isfinite(array))[0])
    return array


def sparse_numbers(matrix: Any) -> Any:
    """A SciPy matrix X as finite floats."""
    cells = matrix.tocsc().astype(np.float64)  # a copy
    cells.sum_duplicates()
    # A column without zeros may lie far from 0, where that fill would cost its spread all digits.
    x = Sparse(cells, cells[[0]].toarray()[0] * (np.diff(cells.indptr) == cells.shape[0]))
    for k in np.flatnonzero(~np.isfinite(cells.data))[:1]:
        raise _not_finite("X", x, x.row[k], x.column[k])
    return x


def _not_finite(what: str, array: Any, *at: int) -> InputError:
    place = f"row {at[0]}" + (f", column {at[1]}" if len(at) > 1 else "")
    return InputError(f"{what} holds {array[at]} in {place}. Drop or fill in such rows.")


def factorized(ids: Any, what: str = "devices") -> tuple[list[Any], Ints]:
    """The distinct ids, and each row's position among them."""
    # NumPy would turn a list's NaN into text beside strings, and its tuples into rows.
    plain = not isinstance(ids, list | tuple) or any(isinstance(i, list) for i in ids[:1])
    array = as_array(ids) if plain else np.fromiter(ids, object, len(ids))
    if array.ndim != 1:
        raise InputError(f"{what} has shape {array.shape}; give one id per row.")
    if array.dtype.kind in "iu" and len(array) and (array[1:] >= array[:-1]).all():
        new = np.append(True, array[1:] != array[:-1])
        return array[new].tolist(), np.cumsum(new) - 1
    if array.dtype.kind == "O":
        index: dict[Any, int] = {}
        codes = np.fromiter((index.setdefault(i, len(index)) for i in array), np.int64, len(array))
        distinct = [label.item() if isinstance(label, np.generic) else label for label in index]
    else:
        found, codes = np.unique(array, return_inverse=True)
        distinct = found.tolist()
    for k, label in enumerate(() if array.dtype.kind in "iu" else distinct):
        if not isinstance(label, str) and str(label) in ("None", "nan", "<NA>", "NaT"):
            raise InputError(f"{what} is missing in row {np.argmax(codes == k)}. Drop such rows.")
    return distinct, codes


def names_of(labels: list[Any]) -> list[str]:
    """The `name_of` each, without a call in Python for the usual kinds of label."""
    return list(map(name_of if set(map(type, labels)) - {int, str} else str, labels))


def name_of(label: Any) -> str:
    """The text by which a device is known. 7, 7.0 and "7" are one device."""
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)
