"""The means to declare an option once, for the command line, the estimators and run.json.

A group of options is an `OptionGroup` whose fields come from `Kind.option`. The field
``min_rows`` is the flag ``--min-rows``, the estimator keyword ``min_rows`` and the key
``min_rows`` in run.json. A default of None means that the user left the choice to us.
"""

from collections.abc import Container, Iterable
from dataclasses import FrozenInstanceError, dataclass, fields
from types import SimpleNamespace
from typing import Any, ClassVar, TypeVar, dataclass_transform

from fedadmm.errors import InputError
from fedadmm.options.kinds import Declaration

Group = TypeVar("Group")


@dataclass_transform(frozen_default=True, kw_only_default=True)
class OptionGroup(SimpleNamespace):
    """Each subclass is a frozen, keyword-only dataclass.

    They share these methods, since generating them for each is a quarter of a rank's start-up.
    """

    _defaults: ClassVar[dict[str, Any]]
    _declared: ClassVar[dict[str, Declaration]]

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

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(vars(self).values()))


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
    given, usual = vars(options), options._defaults
    touched = (name for name in options._declared if given[name] is not usual[name])
    return [name for name in touched if _plain(given[name]) != _plain(usual[name])]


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
