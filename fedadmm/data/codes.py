"""Numbers that are codes: for a missing value, or for a label."""

import re
from collections.abc import Collection, Mapping

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.data.stack import CATEGORICAL, Stack
from fedadmm.errors import Notes
from fedadmm.kernels.risk import ranges
from fedadmm.network.world import World
from fedadmm.read.tables.cells import is_number

_CODE = re.compile(
    r"-9|-?(99+(\.9+)?|99+[6-8]|888+|777+)|-3276[78]|-2147483648"  # of surveys and loggers
    r"|-?(1e\+(20|3[0-8]|99)|9\.96921e\+36|3\.40282e\+38|1\.79769e\+308)"  # fill values of grids
)
_FEWEST_OTHERS = 5


def report_codes(
    world: World, stack: Stack, columns: Mapping[str, Floats], keep: Flags, notes: Notes
) -> None:
    """Tell of a usual code that is twice as far out as any other value. Collective.

    -9 must be the only negative one. Ranks share no value but those codes.
    """
    kept = slice(None) if keep.all() else keep
    looked = list(columns)
    if stack.matrix is not None and len(stack):  # one pass spares most of its columns their own
        ends = ranges(np.array([0, len(stack)]), stack.matrix)[:, 0].T.tolist()
        plain = {f"x{j}" for j, pair in enumerate(ends) if not any(map(_is_code, pair))}
        looked = [name for name in looked if name not in plain]
    own = {name: codes for name in looked if (codes := _codes_at_ends(columns[name][kept]))}
    found = world.allgather(own)
    for name in (name for name in columns if any(name in part for part in found)):
        codes = sorted({code for part in found for code in part.get(name, ())})
        rest = columns[name][keep & ~np.isin(columns[name], codes)]
        near = world.max([_is_near(rest, code) for code in codes])
        far = [code for code, so in zip(codes, near, strict=True) if not so]
        rows = np.flatnonzero(keep & np.isin(columns[name], far))
        if far and world.sum(len(rest)) >= _FEWEST_OTHERS:
            places = world.allgather(stack.where(int(rows[0])) if len(rows) else "")
            listed = ",".join(repr(code).removesuffix(".0") for code in far)
            notes.mistake(
                f"{min(filter(None, places))}: {name!r} holds {listed}, far from all its other "
                f"values, as a code for a missing one is. Give --missing={listed} --drop-missing."
            )


def _is_code(value: float) -> bool:
    return bool(_CODE.fullmatch(f"{value:.6g}" if abs(value) > 1e15 else f"{value:.15g}"))


def _codes_at_ends(values: Floats) -> list[float]:
    """The usual codes that stand apart here, on either side. An age of 99 must not be sent."""
    codes: list[float] = []
    while len(values):
        ends = float(values.min()), float(values.max())
        if not (new := list(filter(_is_code, ends))):
            break
        codes, values = codes + new, values[~np.isin(values, new)]
    return [code for code in codes if not _is_near(values, code)]


def _is_near(values: Floats, code: float) -> bool:
    return bool((values / code > (0 if code == -9 else 0.5)).any())


def report_labelled(
    stack: Stack, columns: Collection[str], predictors: Collection[str], notes: Notes
) -> None:
    """Tell of numeric `columns` whose value labels hint at something else."""
    for table, name in ((table, name) for table in stack.tables for name in columns):
        if not (labelled := table.cells(name).labelled):
            continue
        values = table.cells(name).numbers().values
        marked = np.isin(values, [float(code) for code in labelled if is_number(code)])
        codes, plain = np.unique(values[marked]), np.unique(values[~marked & ~np.isnan(values)])
        if name in predictors and len(codes) >= max(len(plain), 3):
            notes.mistake(
                f"Most values of {name!r} in {table.path} have labels, but it was taken for a "
                f"number. If they stand for groups, {CATEGORICAL}."
            )
        elif len(plain):
            step = np.diff(plain).max(initial=1)  # the ends of a scale have labels too
            outside = (values < plain[0] - step) | (values > plain[-1] + step)
            for row in np.flatnonzero(marked & (outside | ((values < 0) & (plain[0] >= 0))))[:1]:
                problem = (
                    "it has a label, and lies apart. If it is no answer, name it in --missing."
                )
                notes.mistake(str(table.cell_error(row, name, problem)))
