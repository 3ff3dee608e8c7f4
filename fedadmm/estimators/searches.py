"""Values per row, such as devices and offsets, inside scikit-learn's searches.

A named scorer calls ``predict(X)`` and nothing more, so there they must be columns of X.
"""

import inspect
from typing import Any

from fedadmm.errors import InputError
from fedadmm.options.reading import ARGUMENTS, ROLES

_NEEDED_TO_PREDICT = ("devices", *(ARGUMENTS[role] for role in ROLES if ROLES[role].predicts))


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
