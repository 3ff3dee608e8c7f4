"""Names of devices and columns: cleaning them, matching them, and keeping them plain text."""

import re
import string
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np

from fedadmm.arrays import Ints
from fedadmm.errors import Notes, counted, some
from fedadmm.model.graph import are_plain_numbers

T = TypeVar("T")

MISSING_LABELS = frozenset(["", "na", "n/a", "#n/a", "nan", "<na>", "null", "?", "."]).union(
    ["#null!", "._"],
    (f".{letter}" for letter in string.ascii_lowercase),  # SPSS, SAS and Stata
)
_TOTALS = ["total", "totals", "grand total", "subtotal", "sum", "average"]
_PLACEHOLDERS = MISSING_LABELS.union(_TOTALS, ["-", "#ref!", "#value!", "#div/0!", "#name?"])
_BLANKS = "\0\ufeff\u200b" + "".join(filter(str.isspace, map(chr, range(0x3001))))
_WHOLE = re.compile(r"0*([0-9]+?)(?:[.,]0+)?")
_EXPONENT = re.compile(r"[0-9](\.[0-9]+)?e\+(0[0-9]|1[0-4])|0e-[0-9]+")  # of whole numbers
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")


def escaped(name: str) -> str:
    """Put an apostrophe before what a spreadsheet would take for a formula."""
    return "'" + name if _FORMULA.match(name) and not _NUMBER.fullmatch(name) else name


def cleaned(cell: str) -> str:
    """The name in a cell: without stray spaces, with composed accents, and `escaped` undone."""
    name = cell.strip(_BLANKS)
    if name.startswith("'") and escaped(name[1:]) == name:
        name = name[1:]
    return name if name.isascii() else unicodedata.normalize("NFC", name.replace("\xa0", " "))


def loose(name: str) -> str:
    """What remains of a name without case, spaces, underscores, leading zeros or a trailing .0."""
    if name.isascii() and name.isdigit():
        return name.lstrip("0") or "0"
    bare = loose_column(name)
    if _EXPONENT.fullmatch(bare):
        bare = f"{float(bare):.15g}"
    whole = _WHOLE.fullmatch(bare) if len(bare) < 100 and "_" not in name else None
    return whole[1] if whole else bare


@lru_cache(maxsize=1 << 12)  # the files of a folder repeat their column names
def loose_column(name: str) -> str:
    """What remains of a name without case and spaces, or underscores that stand for spaces."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return "".join(re.sub(r"(?<![0-9])_|_(?![0-9])", "", folded).split())


def match_names(
    names: Sequence[str], known: Sequence[str], notes: Notes | None = None, source: str = ""
) -> Ints:
    """The position in `known` of each of `names`, which may repeat; -1 where there is none.

    A name that is not known as it stands matches a known one that differs only as `loose` allows,
    provided that no other name on either side does. `notes` is told so, naming `source`.
    """
    index = {name: u for u, name in enumerate(known)}
    distinct = dict.fromkeys(names)
    if strangers := [name for name in distinct if name not in index]:
        theirs = grouped(known, loose)
        matched = {
            ours[0]: theirs[key][0]
            for key, ours in grouped(strangers, loose).items()
            if len(ours) == 1 and len(theirs.get(key, ())) == 1 and theirs[key][0] not in distinct
        }
        index |= {name: index[match] for name, match in matched.items()}
        if matched and notes is not None:
            notes.say(
                f"Matched {counted(len(matched), 'name')}{source and ' in '}{source} despite "
                "leading zeros, a trailing .0, case or spaces: "
                f"{some((f'{name!r} is {match!r}' for name, match in matched.items()), 3)}."
            )
    return np.fromiter((index.get(name, -1) for name in names), np.int64, len(names))


def warn_of_lookalikes(names: Sequence[str], what: str, notes: Notes) -> None:
    """Warn of distinct `names` that are probably one name, typed in two ways."""
    if len(names) > 50_000 or are_plain_numbers(names):  # so many names were not typed
        return
    groups = grouped(names, lambda name: loose(name.rstrip("."))).values()
    if alike := [" and ".join(map(repr, group)) for group in groups if len(group) > 1]:
        notes.warn(
            f"{what} look alike but were kept apart: {some(alike, 3)}. "
            "If they are the same, spell them the same."
        )


def warn_of_placeholders(names: Iterable[str], place: str, notes: Notes) -> None:
    """Warn of names that stand for no device: a missing value, or a row of totals."""
    if odd := [name for name in names if len(name) < 12 and name.lower() in _PLACEHOLDERS]:
        (notes.warn if odd == ["NA"] else notes.mistake)(  # which may be Namibia
            f"Taken for a device in {place}: {some(map(repr, odd))}. If that marks a missing name "
            "or a total, remove those lines."
        )


def suggestion(name: str, known: Sequence[str]) -> str:
    """`` Did you mean 'x'?`` if one of `known` is close to `name`, and otherwise nothing."""
    import difflib

    by_key = {loose_column(other): other for other in known if len(other) < 200}
    close = difflib.get_close_matches(loose_column(name), by_key, n=1, cutoff=0.7)
    return f" Did you mean {by_key[close[0]]!r}?" if close else ""


def shown(cell: str) -> str:
    """A cell for a message: quoted, with control characters spelled out, and not too long."""
    return repr(cell if len(cell) <= 60 else cell[:57] + "...")


def factorized(values: Iterable[T]) -> tuple[Ints, list[T]]:
    """Each value's position among the distinct ones, and those in the order of their first use."""
    index: dict[T, int] = {}
    codes = [index.setdefault(value, len(index)) for value in values]
    return np.array(codes, np.int64), list(index)


def positions_by(names: Iterable[str], key: Callable[[str], str]) -> dict[str, list[int]]:
    """The positions of the `names` that share each key."""
    groups: dict[str, list[int]] = {}
    for j, name in enumerate(names):
        groups.setdefault(key(name), []).append(j)
    return groups


def grouped(names: Sequence[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    return {k: [names[j] for j in group] for k, group in positions_by(names, key).items()}
