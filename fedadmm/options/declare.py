"""The means to declare an option once, for the command line, the estimators and run.json.

A group of options is an `OptionGroup` whose fields come from `option`. The field
``min_rows`` is the flag ``--min-rows``, the estimator keyword ``min_rows`` and the key
``min_rows`` in run.json. A default of None means that the user left the choice to us.
"""

import math
import os
import re
from collections.abc import Callable, Iterable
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

    def _items(self) -> tuple[tuple[str, Any], ...]:
        return tuple((name, getattr(self, name)) for name in self._defaults)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._items() == other._items()

    def __hash__(self) -> int:
        return hash(self._items())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self._items())})"


@dataclass(frozen=True)
class Kind:
    """The values that an option takes, whether typed as text or passed from Python."""

    wanted: str
    metavar: str
    convert: Callable[[Any], Any]
    """Returns the canonical value, or raises ValueError or TypeError."""


class Declaration(NamedTuple):
    kind: Kind
    help: str
    bare: Any = None
    """If set, the value of the flag given alone, and of the keyword given as True."""


def option(default: Any, kind: Kind, help: str, *, bare: Any = None) -> Any:
    """Declare a field of an option group."""
    return field(default=default, metadata={"option": Declaration(kind, help, bare)})


def number(low: float = 0.0, high: float = math.inf, *, strict: bool = False) -> Kind:
    """A finite number from `low` (excluded if `strict`) to `high`."""

    def convert(given: Any) -> float:
        value = float(given)
        if not (math.isfinite(value) and low <= value <= high) or (strict and value == low):
            raise ValueError
        return value

    wanted = f"a number {'above' if strict else 'of at least'} {low:g}"
    return Kind(wanted + (f" and at most {high:g}" if high < math.inf else ""), "X", convert)


def whole(low: int = 1) -> Kind:
    """A whole number of at least `low`. ``1e4`` counts as one."""

    def convert(given: Any) -> int:
        value = int(given) if str(given).isdecimal() else float(given)
        if not low <= value < 2**63 or value != int(value):
            raise ValueError
        return int(value)

    return Kind(f"a whole number of at least {low}", "N", convert)


def one_of(*words: str) -> Kind:
    def convert(given: Any) -> str:
        if not isinstance(given, str) or given not in words:
            raise ValueError
        return given

    wanted = words[0] if len(words) == 1 else f"one of {', '.join(words)}"
    return Kind(wanted, "|".join(words), convert)


def either(first: Kind, second: Kind) -> Kind:
    def convert(given: Any) -> Any:
        try:
            return first.convert(given)
        except (ValueError, TypeError):
            return second.convert(given)

    return Kind(f"{first.wanted}, or {second.wanted}", f"{first.metavar}|{second.metavar}", convert)


def or_object(kind: Kind) -> Kind:
    """Text is of `kind`; from Python any other object passes, for its user to check."""

    def convert(given: Any) -> Any:
        return kind.convert(given) if isinstance(given, str | os.PathLike | int | float) else given

    return replace(kind, convert=convert)


def _switch(given: Any) -> bool:
    if given not in (True, False):
        raise ValueError
    return bool(given)


def _names(given: str | Iterable[object]) -> tuple[str, ...]:
    """A comma in brackets is part of a name."""
    parts = re.split(r",(?![^(]*\))", given) if isinstance(given, str) else given
    return tuple(name for part in parts if (name := str(part).strip()))


SWITCH = Kind("True or False", "", _switch)
AUTO = one_of("auto")
COLUMN = Kind("a column name", "COL", str)
COLUMNS = Kind("column names, separated by commas", "a,b", _names)
PATH = Kind("a path", "FILE", os.fspath)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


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

    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return list(value)
        if value is None or isinstance(value, str | int | float):
            return value
        return f"<{type(value).__name__}>"

    chosen = chosen or {}
    return {name: plain(chosen.get(name, getattr(options, name))) for name in declarations(options)}
