"""An estimator's keywords, from the declarations that the command line uses too."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

from fedadmm.errors import some
from fedadmm.options.declare import declarations
from fedadmm.options.fit import FitOptions

Estimator = TypeVar("Estimator", bound=type)
_PLACES = {
    "device": "the name or position of the column of X that holds each row's device",
    "graph": "the graph, if `fit` is given none",
}


def keywords(*groups: type, only: tuple[str, ...] = ()) -> Callable[[Estimator], Estimator]:
    """Give an estimator the options of `groups` as its keywords, and list them in its docstring.

    `only` names further single options of `FitOptions`.
    """
    names = [name for group in groups for name in declarations(group)] + list(only)
    defaults = {f.name: f.default for f in fields(FitOptions) if f.name in names}
    names, defaults = [*names, *_PLACES], defaults | dict.fromkeys(_PLACES)

    def __init__(self: Any, **given: Any) -> None:
        if unknown := given.keys() - defaults.keys():
            raise TypeError(f"{type(self).__name__} has no keyword {some(sorted(unknown))}.")
        vars(self).update(defaults | given)

    parameter = inspect.Parameter
    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [parameter("self", parameter.POSITIONAL_OR_KEYWORD)]
        + [parameter(name, parameter.KEYWORD_ONLY, default=defaults[name]) for name in names]
    )

    def decorate(cls: Estimator) -> Estimator:
        helps = {name: one.help for name, one in declarations(FitOptions).items()} | _PLACES
        listed = (f"{n} : default={defaults[n]!r}\n    {helps[n]}" for n in names)
        cls.__doc__ = f"{inspect.getdoc(cls)}\n\nParameters\n----------\n" + "\n".join(listed)
        for name in names:  # an estimator pickled before a keyword existed has its default
            setattr(cls, name, defaults[name])
        cls.__init__ = __init__  # type: ignore[misc]
        return cls

    return decorate
