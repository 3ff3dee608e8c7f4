"""The kinds of value that options take, each of which declares options of its kind."""

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Kind:
    """The values that an option takes, whether typed as text or passed from Python."""

    wanted: str
    metavar: str
    """Empty for a switch, and for a keyword that has no flag."""
    convert: Callable[[Any], Any]
    """Returns the canonical value, or raises ValueError or TypeError."""
    unset: Any = None
    """The default of an option that names none."""

    def option(self, help: str, default: Any = None, *, metavar: str = "", bare: Any = None) -> Any:
        """Declare a field of an option group."""
        declared = Declaration(replace(self, metavar=metavar) if metavar else self, help, bare)
        default = self.unset if default is None else default
        return field(default=default, metadata={"option": declared})

    def __or__(self, other: "Kind") -> "Kind":
        def convert(given: Any) -> Any:
            try:
                return self.convert(given)
            except (ValueError, TypeError):
                return other.convert(given)

        metavar = f"{self.metavar}|{other.metavar}".strip("|")
        return Kind(f"{self.wanted}, or {other.wanted}", metavar, convert)

    def or_object(self) -> "Kind":
        """Text is of this kind; from Python any other object passes, for its user to check."""
        typed = str, os.PathLike, int, float
        return replace(self, convert=lambda it: self.convert(it) if isinstance(it, typed) else it)

    def where(
        self, holds: Callable[[Any], bool], wanted: str, metavar: str | None = None
    ) -> "Kind":
        """Those values of this kind for which a condition `holds`."""

        def convert(given: Any) -> Any:
            if not holds(value := self.convert(given)):
                raise ValueError
            return value

        return Kind(wanted, self.metavar if metavar is None else metavar, convert, self.unset)

    def several(self) -> "Kind":
        """Distinct values in ascending order, such as one axis of a grid."""

        def convert(given: Any) -> tuple[Any, ...]:
            parts = given.split(",") if isinstance(given, str) else given
            return tuple(sorted(set(map(self.convert, parts))))

        wanted = f"values separated by commas, each {self.wanted}"
        return Kind(wanted, f"{self.metavar},...", convert, ())


class Declaration(NamedTuple):
    kind: Kind
    help: str
    bare: Any
    """If set, the value of the flag given alone, and of the keyword given as True."""


def number(low: float = 0.0, high: float = math.inf, *, strict: bool = False) -> Kind:
    """A finite number from `low` (excluded if `strict`) to `high`."""
    wanted = f"a number {'above' if strict else 'of at least'} {low:g}"
    wanted += f" and at most {high:g}" if high < math.inf else ""
    return FINITE.where(lambda x: (low < x if strict else low <= x) and x <= high, wanted)


def whole(low: int = 1) -> Kind:
    wanted = f"a whole number of at least {low}"
    return Kind("", "N", _whole).where(lambda n: low <= n < 2**63, wanted)


def one_of(*words: str) -> Kind:
    wanted = words[0] if len(words) == 1 else f"one of {', '.join(words)}"
    return OBJECT.where(lambda it: isinstance(it, str) and it in words, wanted, "|".join(words))


def instance_of(base: type) -> Kind:
    wanted = f"an instance of a subclass of fedadmm.{base.__name__}"
    return OBJECT.where(lambda given: isinstance(given, base), wanted)


def _whole(given: Any) -> int:
    """``1e4`` counts as a whole number."""
    value = int(given) if str(given).isdecimal() else float(given)
    if value != int(value):
        raise ValueError
    return int(value)


def _names(given: Any) -> tuple[str, ...]:
    """A comma in brackets is part of a name, and a lone number is one too."""
    given = given if hasattr(given, "__iter__") else [given]
    parts = re.split(r",(?![^(]*\))", given) if isinstance(given, str) else given
    return tuple(name for part in parts if (name := str(part).strip()))


OBJECT = Kind("an object", "", lambda given: given)
FINITE = Kind("", "X", float).where(math.isfinite, "a number")
NUMBER, POSITIVE, COUNT, AUTO = number(), number(strict=True), whole(), one_of("auto")
SWITCH = Kind("True or False", "", lambda given: bool((False, True).index(given)), False)
NAME = Kind("a name", "NAME", str)
COLUMN = Kind("a column name", "COL", str)
COLUMNS = Kind("column names, separated by commas", "a,b", _names, ())
PATH = Kind("a path", "FILE", os.fspath)
FOLDER = replace(PATH, metavar="DIR")
TABLE = PATH.or_object()
