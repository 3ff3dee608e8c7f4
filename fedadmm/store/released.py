"""Lets Python find the classes that the pickles of earlier releases name.

A pickle names a class by its module. This one stands in for those that are gone: it has the public
classes, and `Remains` for any other, whose fields `store.pickles` reads. When a module that a
release pickled from is renamed or deleted, list it here.
"""

import sys
from typing import Any

_GONE = (
    *("compare", "compare.outcome", "compare.trial", "options.compare", "prediction"),
    *("estimators.aggregation", "estimators.design", "estimators.fusion"),
    *("files.schema", "fitting.result", "io.datasets.schema", "io.experiment", "io.models"),
    *("methods.compare.outcome", "methods.compare.trial", "methods.result", "model.negbin"),
    *("model.losses.huber", "model.losses.linear", "model.losses.logistic", "model.losses.poisson"),
)
sys.modules.update({f"fedadmm.{name}": sys.modules[__name__] for name in _GONE})


class Remains:
    """The fields of an object whose class is gone."""

    def __init__(self, *arguments: Any) -> None:
        pass


def __getattr__(name: str) -> Any:
    if not name[:1].isupper():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(sys.modules["fedadmm"], name, Remains)
