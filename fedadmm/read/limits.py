"""How much input is accepted. Past a limit, or past the machine's memory, it is refused early."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from fedadmm.errors import InputError

MOST_DEVICES = 20_000_000
MOST_EDGES = 200_000_000
MOST_COLUMNS = 20_000
LONGEST_LINE = 4 << 20

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def machine_memory() -> float:
    """The bytes of memory of this machine, or of its container if that has fewer."""
    sizes = [math.inf]
    with suppress(ValueError, OSError, AttributeError):
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _CONTAINER_LIMITS:
        with suppress(ValueError, OSError):
            sizes.append(int(Path(path).read_text()))
    return min(sizes)


def check_memory(needed: float, task: str, remedy: str) -> None:
    if needed > machine_memory():
        raise InputError(
            f"{task} needs about {needed / 1e9:,.1f} GB of memory, and this machine has "
            f"{machine_memory() / 1e9:,.1f} GB. {remedy}"
        )


@contextmanager
def needing(package: str, what: str) -> Iterator[None]:
    """Around the import of a library that is not installed by default."""
    try:
        yield
    except ImportError as error:
        raise InputError(f'{what} needs {error.name}: pip install "{package}"') from None


def check_count(count: int, most: int, things: str, place: str, remedy: str) -> None:
    if count > most:
        raise InputError(f"{place} has {count:,} {things}; the limit is {most:,}. {remedy}")


def check_columns(path: str, count: int) -> None:
    check_count(count, MOST_COLUMNS, "columns", path, "Keep only the columns that you use.")


def check_file_size(path: str, size: int, cells: float = 0) -> None:
    """Refuse a file whose text and cells, or whose `cells` and their numbers, would not fit."""
    remedy = "Give a folder with one file per device, and spread the ranks over several hosts."
    check_memory(max(2.5 * size, size + 16 * cells), f"Reading {path}", remedy)


def check_line_lengths(path: str, text: bytes) -> None:
    start = 0
    while start + LONGEST_LINE < len(text):
        end = text.rfind(b"\n", start, start + LONGEST_LINE + 1)
        if end < 0:
            line = text.count(b"\n", 0, start) + 1
            raise InputError(
                f"{path}, line {line}, runs for more than {LONGEST_LINE >> 20} MiB without a line "
                "break, which is the limit. Check that this is the right file."
            )
        start = end + 1


def check_graph_size(
    place: str, devices: int, edges: int, coefficients: int = 1, ranks: int = 1
) -> None:
    """Refuse a graph past the limits, or whose share of the solver's state would not fit a rank.

    The estimate is a floor: the graph itself, and β and α at both ends of each edge.
    """
    remedy = "Use a sparser graph: `fedadmm graph TABLE --nearest K` builds one from coordinates."
    check_count(devices, MOST_DEVICES, "devices", place, "Fit parts of it separately.")
    check_count(edges, MOST_EDGES, "edges", place, remedy)
    needed = 100 * devices + edges * (100 + 32 * coefficients / ranks)
    check_memory(needed, f"{place}, with {edges:,} edges,", remedy)
