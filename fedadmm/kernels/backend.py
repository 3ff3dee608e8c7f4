"""Whether the kernels run compiled. FEDADMM_BACKEND=numpy forces their NumPy forms."""

import importlib
import os
import platform
from typing import Any


def _load() -> Any:
    if os.environ.get("FEDADMM_BACKEND") == "numpy":
        return None
    try:
        built = importlib.import_module("fedadmm.kernels._core")
        faster = platform.machine() == "x86_64" and built.has_fma()  # see setup.py
        return importlib.import_module("fedadmm.kernels._core_fma") if faster else built
    except ImportError:
        return None


core = _load()


def name() -> str:
    return "compiled" if core else "numpy"


def code_of(formula: object) -> int | None:
    """The number by which the core knows a loss or a penalty, or None if NumPy must do the work.

    The number is not inherited, since a subclass may change the formula.
    """
    return vars(type(formula)).get("kernel") if core else None
