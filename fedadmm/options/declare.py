"""The means to declare an option once, for the command line, the estimators and run.json.

A group of options is an `OptionGroup` whose fields come from `Kind.option`. The field
``min_rows`` is the flag ``--min-rows``, the estimator keyword ``min_rows`` and the key
``min_rows`` in run.json. A default of None means that the user left the choice to us.
"""

import math
import os
import re
from collections.abc import Callable, Container, Iterable
from dataclasses import FrozenInstanceError, dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple, TypeVar, dataclass_transform

from fedadmm.errors import InputError

Group = TypeVar("Group")


@dataclass_transform(frozen_default=True, kw_only_default=True)
class OptionGroup:
    """Each subclass is a frozen, keyword-only dataclass.

    They share these methods, since generating them for each is a quarter of a rank's start-up.
    """

    _defaults: ClassVar[dict[str, Any]]
    _declared: ClassVar[dict[str, "Declaration"]]

    def __init_subclass__(cls: Any) -> None:
        own = fields(dataclass(cls, init=False, repr=False, eq=False, kw_only=True))
        cls._defaults = {one.name: one.default for one in own}
        cls._declared = {one.name: one.metadata["option"] for one in own if one.metadata}

    def __init__(self, **given: Any) -> None:
        if unknown := given.keys() - self._defaults.keys():
            raise TypeError(f"{type(self).__name__} has no option {min(unknown)!r}.")
        vars(self).update(self._defaults | given)

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in vars(self).items())})"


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
    return Kind("", "N", _whole).where(
        lambda n: low <= n < 2**63, f"a whole number of at least {low}"
    )


def one_of(*words: str) -> Kind:
    wanted = words[0] if len(words) == 1 else f"one of {', '.join(words)}"
    return OBJECT.where(lambda it: isinstance(it, str) and it in words, wanted, "|".join(words))


def _whole(given: Any) -> int:
    """``1e4`` counts as a whole number."""
    value = int(given) if str(given).isdecimal() else float(given)
    if value != int(value):
        raise ValueError
    return int(value)


def _names(given: str | Iterable[object]) -> tuple[str, ...]:
    """A comma in brackets is part of a name."""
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


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def refuse(names: Iterable[str], given: Container[str], reason: str) -> None:
    """Raise for the first of these options that is `given`. The `reason` follows its flag."""
    for name in names:
        if name in given:
            raise InputError(f"{flag(name)} {reason}")


def declarations(group: Any) -> dict[str, Declaration]:
    """The options of a group (a class or an instance), by name."""
    return dict(group._declared)


def changed(options: OptionGroup) -> list[str]:
    """The names of the options that are not at their defaults."""
    return [
        name
        for name in options._declared
        if not isinstance(value := getattr(options, name), str | int | float | tuple | None)
        or value != options._defaults[name]
    ]


def checked(group: type[Group], given: dict[str, Any]) -> Group:
    """Build a group from those entries of `given` that belong to it, in canonical form."""
    values = {}
    for name, declared in declarations(group).items():
        value = given.get(name)
        if value is None:
            continue
        if declared.bare is not None and isinstance(value, bool):
            values[name] = declared.bare if value else False
            continue
        try:
            values[name] = declared.kind.convert(value)
        except (ValueError, TypeError, OverflowError):
            raise InputError(f"{flag(name)} is {value!r}; give {declared.kind.wanted}.") from None
    return group(**values)


def settings(options: Any, chosen: dict[str, Any] | None = None) -> dict[str, Any]:
    """The options, or what was `chosen` for them, as JSON values.

    An object passed from Python is recorded by its type.
    """
    chosen = chosen or {}
    return {name: _plain(chosen.get(name, getattr(options, name))) for name in options._declared}


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(value)
    return value if isinstance(value, str | int | float | None) else f"<{type(value).__name__}>"
