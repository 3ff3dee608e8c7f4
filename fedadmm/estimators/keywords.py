"""For each method, a base class whose keywords are the options that bear on it.

They are made from the options' declarations. keywords.pyi writes them out for editors and type
checkers; scripts/write_keywords.py generates it.
"""

import inspect
from collections.abc import Iterable
from dataclasses import fields
from typing import Any, NamedTuple

from fedadmm.data.frames import READING
from fedadmm.errors import some
from fedadmm.options.declare import declarations
from fedadmm.options.fit import OPTIONS_OF, FitOptions
from fedadmm.options.reading import ARGUMENTS, ReadingOptions


class Keyword(NamedTuple):
    type: Any
    default: Any
    help: str


_OF_DATA = {
    "device": Keyword(str | int | None, None, "the name or position of X's column of devices"),
    "graph": Keyword(Any, None, "the graph, if `fit` is given none"),
    **{
        role: Keyword(str | None, None, f"a column of X: {declarations(ReadingOptions)[role].help}")
        for role, argument in ARGUMENTS.items()
        if argument != "sample_weight"  # which scikit-learn passes to `fit`
    },
    "positive": Keyword(Any, None, "the label of y, or of the event, that counts as 1"),
    "baseline": Keyword(Any, None, "by column of X, the level that gets no indicator"),
    "missing": Keyword(Any, None, "codes for a missing value, such as [-9, -9999]"),
}


def _keywords(group: Any, names: Iterable[str]) -> dict[str, Keyword]:
    declared, field = declarations(group), {one.name: one for one in fields(group)}
    return {n: Keyword(field[n].type, field[n].default, declared[n].help) for n in names}


def _base(name: str, method: str, **changed: Keyword) -> type:
    keywords = _keywords(FitOptions, OPTIONS_OF[method]) | _keywords(ReadingOptions, READING)
    keywords |= _OF_DATA | changed
    defaults = {name: one.default for name, one in keywords.items()}

    def __init__(self: Any, **given: Any) -> None:
        if unknown := given.keys() - defaults.keys():
            raise TypeError(f"{type(self).__name__} has no keyword {some(sorted(unknown))}.")
        vars(self).update(defaults | given)

    def __init_subclass__(cls: type, **more: Any) -> None:
        super(base, cls).__init_subclass__(**more)
        if base in cls.__bases__:
            cls.__module__ = "fedadmm"  # a pickle then names the class as its user does
            listed = (f"{n} : default={k.default!r}\n    {k.help}" for n, k in keywords.items())
            cls.__doc__ = f"{inspect.getdoc(cls)}\n\nParameters\n----------\n" + "\n".join(listed)

    parameter = inspect.Parameter
    __init__.__signature__ = inspect.Signature(
        [parameter("self", parameter.POSITIONAL_OR_KEYWORD)]
        + [parameter(name, parameter.KEYWORD_ONLY, default=defaults[name]) for name in defaults]
    )
    members = {"__init__": __init__, "__init_subclass__": __init_subclass__, "_keywords": keywords}
    # An estimator that was pickled before a keyword existed finds its default on the class.
    base = type(name, (), defaults | members | {"method": method, "__module__": __name__})
    return base


Fusion = _base("Fusion", "fusion")
Classifier = _base(
    "Classifier", "fusion", model=Keyword(Any, None, "logistic for two classes, else multinomial")
)
Local = _base("Local", "local")
Global = _base("Global", "global")
Mixed = _base("Mixed", "mixed")
FedAvg = _base("FedAvg", "fedavg")
Weighted = _base("Weighted", "weighted")
Knn = _base("Knn", "knn")
