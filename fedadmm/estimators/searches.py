"""Values per row, such as devices and offsets, inside scikit-learn's searches.

A named scorer calls ``predict(X)`` and nothing more, so there they must be columns of X.
"""

import inspect
from typing import Any

from fedadmm.errors import InputError
from fedadmm.estimators import inputs

_NEEDED_TO_PREDICT = ("devices", "offset", "exposure")


def take_columns(X: Any, devices: Any, columns: dict[str, str]) -> tuple[Any, Any, dict[str, Any]]:
    """X without the `columns`, its device column by name, and each argument's values."""
    if not columns:
        return X, devices, {}
    values = {name: inputs.frame_column(X, column) for name, column in columns.items()}
    names = inputs.column_names(X) or []
    if isinstance(devices, int) and -len(names) <= devices < len(names):
        devices = names[devices]
    dropped = list(set(columns.values()))
    return X.drop(columns=dropped) if hasattr(X, "iloc") else X.drop(dropped), devices, values


def check_scorer(**given: Any) -> None:
    """Refuse a fit that the search which called it would be unable to score.

    A search turns an error in scoring into NaN, and then crowns its first candidate. Only an
    error in `fit` reaches the user, and only the call stack tells `fit` what the scorer is.
    """
    apart = [n for n in _NEEDED_TO_PREDICT if not isinstance(given.get(n), str | int | None)]
    frame = inspect.currentframe() if apart else None
    while frame and frame.f_code.co_name != "_fit_and_score":
        frame = frame.f_back
    if not frame:
        return
    scorer, routed = frame.f_locals.get("scorer"), frame.f_locals.get("score_params") or {}
    kinds = {type(one).__name__ for one in getattr(scorer, "_scorers", {"": scorer}).values()}
    for name in apart:
        if "_Scorer" in kinds or ("_PassthroughScorer" in kinds and name not in routed):
            raise InputError(
                f"This search would score without {name}=, and get NaN for every candidate. Keep "
                f"the values in a column of X, and give its name to the estimator as "
                f'{name.removesuffix("s")}="COLUMN".'
            )
