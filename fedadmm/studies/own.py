"""Classes of a researcher's own in a study file. Nothing else in the package runs a user's file."""

import os
import sys
import traceback
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from fedadmm.errors import InputError, RunError, some
from fedadmm.model.base import Risk
from fedadmm.model.losses import Loss
from fedadmm.model.penalties import Penalty
from fedadmm.model.protocols import Algorithm, Availability, Channel, Solver
from fedadmm.read.text import read_bytes

BASES: dict[str, tuple[type, ...]] = {
    "solver": (Solver,),
    "algorithm": (Algorithm,),
    "availability": (Availability,),
    "channel": (Channel,),
    "model": (Loss, Risk),
    "penalty": (Penalty,),
}


@dataclass(frozen=True)
class Own:
    """A class with one set of arguments. It carries its file's text to the other ranks."""

    named: str
    """FILE:NAME, as the study file has it."""
    arguments: dict[str, Any]
    source: bytes
    path: str = field(repr=False)

    @classmethod
    def of(cls, named: Any, folder: str) -> "Own":
        file, _, name = str(named).rpartition(":")
        if not (file.endswith(".py") and name.isidentifier()):
            raise InputError('name a file and a class in it, as in class = "mine.py:Momentum".')
        path = beside if os.path.exists(beside := os.path.join(folder, file)) else file
        return cls(named, {}, read_bytes(path), os.path.abspath(path))

    def made(self, key: str) -> Any:
        """A new object for each fit, so that none remembers another."""
        with blaming([self]):
            name, module = self.named.rpartition(":")[2], _module(self.path, self.source)
            if not callable(kind := getattr(module, name, None)):
                raise InputError(f"{self.path} has no class {name}. Correct the name.")
            made = kind(**deepcopy(self.arguments))
        if not isinstance(made, BASES[key]):
            bases = " or ".join(f"fedadmm.{base.__name__}" for base in BASES[key])
            raise InputError(f"{self.named} is no {key}. Make it a subclass of {bases}.")
        return made


@cache
def _module(path: str, source: bytes) -> ModuleType:
    """It may import the files beside it."""
    module = ModuleType(f"study_{zlib.crc32(path.encode() + source):x}")
    module.__file__, sys.modules[module.__name__] = path, module
    sys.path.append(os.path.dirname(path))
    exec(compile(source, path, "exec"), vars(module))
    return module


@contextmanager
def blaming(owns: Sequence[Own]) -> Iterator[None]:
    """An error in a fit with these classes is named with the last line of theirs that ran."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if not owns or isinstance(error, InputError | RunError | MemoryError):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [(frame, own) for frame in frames for own in owns if frame.filename == own.path]
        place = "".join(f" in {f.name}, line {f.lineno} of {f.filename}" for f, _ in theirs[-1:])
        names = some(own.named for own in owns if not theirs or own.path == theirs[-1][1].path)
        raise InputError(f"{names} failed{place}: {type(error).__name__}: {error}") from None


def check_shapes(model: object, penalty: object, y: Any) -> None:
    """NumPy would spread a loss's or a penalty's single number over all rows in silence."""
    rows, calls = np.ones((2, 3)), list[tuple[object, str, tuple[Any, ...], tuple[int, ...]]]()
    if isinstance(model, Loss):
        calls += [(model, m, (0 * y, y), y.shape) for m in ("value", "derivative", "curvature")]
    if isinstance(penalty, Penalty):
        calls += [(penalty, "value", (rows,), (2,)), (penalty, "prox", (rows, rows / 2), (2, 3))]
    for owner, method, given, shape in calls:
        if (found := np.shape(getattr(owner, method)(*given))) != shape:
            raise InputError(f"{type(owner).__name__}.{method} gave shape {found}; return {shape}.")
