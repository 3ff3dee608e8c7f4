"""A study file: a problem and arms, whose grids are expanded into the settings of single fits.

It may name classes of a researcher's own. Nothing else in the package runs a user's file.
"""

import itertools
import os
import sys
import tomllib
import traceback
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from fedadmm.errors import InputError, Notes, RunError, some
from fedadmm.model.base import Risk
from fedadmm.model.losses import Loss
from fedadmm.model.penalties import Penalty
from fedadmm.model.protocols import Algorithm, Availability, Channel, Solver
from fedadmm.options.declare import checked, declarations
from fedadmm.options.fit import FitOptions
from fedadmm.options.kinds import SWITCH
from fedadmm.options.reading import GraphFileOptions, ReadingOptions
from fedadmm.options.studies import SIZES, ArmOptions, FileOptions, Scenario, refuse_idle_scenario
from fedadmm.read.names import suggestion
from fedadmm.read.text import as_text, read_bytes

Settings = dict[str, Any]
SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("examples/*.toml"))}
_OF_A_FIT = declarations(ReadingOptions) | declarations(FitOptions) | declarations(ArmOptions)
_KNOWN = declarations(Scenario) | _OF_A_FIT
_OF_THE_TOP = declarations(FileOptions)
_LISTS = {f.name for one in (ReadingOptions, FitOptions) for f in fields(one) if f.default == ()}
"""The flags that take several values, so that only a list of lists is a grid."""
_BOTH = declarations(Scenario).keys() & _OF_A_FIT.keys() - {"seed"}
"""Flags of both simulate and fit. In an arm they are the fit's, and leave the data as it is."""
_DRAWN = declarations(Scenario).keys() - _OF_A_FIT.keys()
_MOST_CELLS = 10_000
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


@dataclass(frozen=True)
class Cell:
    """One point of an arm's grid."""

    arm: str
    fit: Settings
    scenario: Settings
    """The flags of simulate; none if there is data."""

    @property
    def settings(self) -> Settings:
        """Both. A simulation's setting whose name a fit also uses is told apart if they differ."""
        apart = {k for k, value in self.scenario.items() if self.fit.get(k, value) != value}
        both = {f"simulated_{k}" if k in apart else k: v for k, v in self.scenario.items()}
        both |= self.fit
        for key, own in self.owns.items():
            both |= {key: own.named} | {f"{key}.{k}": v for k, v in own.arguments.items()}
        return both

    @property
    def owns(self) -> dict[str, Own]:
        return {key: value for key, value in self.fit.items() if isinstance(value, Own)}

    def made(self) -> Settings:
        """The settings of the fit, with an object of each class that they name."""
        return self.fit | {key: own.made(key) for key, own in self.owns.items()}


@dataclass(frozen=True)
class Design:
    name: str
    """The file's path, or the name of a shipped one."""
    top: FileOptions
    """What stands above [problem]."""
    problem: Settings
    arms: dict[str, Settings]

    def cells(self) -> list[Cell]:
        cells: list[Cell] = []
        for name, arm in self.arms.items():
            problem = _left_by(arm, self.problem)
            inherited = {k: v for k, v in problem.items() if k not in arm or k in _BOTH}
            points = itertools.product(_grid(inherited), _grid(arm))
            with _naming(f"{self.name}, arm {name!r}"):
                cells += (_cell(name, *one) for one in itertools.islice(points, _MOST_CELLS + 1))
            if len(cells) > _MOST_CELLS:
                raise InputError(f"{self.name} has over {_MOST_CELLS:,} fits. Shorten its lists.")
        return list({repr((c.arm, c.fit, c.scenario)): c for c in cells}.values())

    @contextmanager
    def naming(self, cell: Cell) -> Iterator[None]:
        """Errors within say in which arm they arose."""
        with _naming(f"{self.name}, arm {cell.arm!r}"), blaming(list(cell.owns.values())):
            yield


def _left_by(given: Settings, problem: Settings) -> Settings:
    """The `problem` without what is simulated only where no data or graph is `given`."""
    generated = {"devices", "topology", "corruption", "centres", "centre_weight"}
    generated -= {"devices"} if given.get("graph") == "complete" else set()
    replaced = _DRAWN | {"noise"} if "data" in given else generated if "graph" in given else ()
    return {key: value for key, value in problem.items() if key not in replaced}


def read_design(name: str, notes: Notes, size: str = "quick", **flags: Any) -> Design:
    """Refuses every key, and every value, that is wrong in itself.

    The file's table for the `size` overrides its top and its problem, and so do the `flags`.
    """
    path = str(SHIPPED.get(name, name))
    folder = os.path.dirname(path)
    try:
        top = tomllib.loads(as_text(path, read_bytes(path), notes, None).decode())
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Put text in straight quotes, write 0.5 and not "
            ".5 or 0,5, use / in paths, and begin each arm with [[arm]]."
        ) from None
    problem, listed, sizes = top.pop("problem", {}), top.pop("arm", []), top.pop("size", {})
    with _naming(path):
        listed = listed if isinstance(listed, list) else [listed]
        known_sizes = isinstance(sizes, dict) and sizes.keys() <= {*SIZES}
        if not (known_sizes and all(type(t) is dict for t in [problem, *listed, *sizes.values()])):
            raise InputError(
                "write one [problem], begin each arm with [[arm]], and begin a size with "
                "[size.smoke] or [size.published]."
            )
        if size != "quick" and size not in sizes:
            raise InputError(f"there is no [size.{size}]. Add that, or drop --size.")
        sized = sizes.get(size, {})
        top |= {key: sized.pop(key) for key in list(sized) if key in _OF_THE_TOP}
        for key, value in top.items():
            _value(key, value, "", _OF_THE_TOP)
        options = checked(FileOptions, top)
        if not listed:
            raise InputError('there is no arm. Add one, such as [[arm]] and then name = "exact".')
    with _naming(f"{path}, [problem]"):
        problem = _settings(problem, folder)
    with _naming(f"{path}, [size.{size}]"):
        problem = _left_by(flags, problem | _settings(sized, folder)) | flags
    arms = {}
    for number, arm in enumerate(listed, 1):
        label = str(arm.pop("name", "")).strip() or f"arm {number}"
        with _naming(f"{path}, arm {label!r}"):
            if label in arms:
                raise InputError("an earlier arm has the same name. Rename one.")
            arms[label] = _settings(arm, folder)
    return Design(name, options, problem, arms)


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except (InputError, RunError) as error:
        raise type(error)(f"{place}: {error}") from None


def _settings(table: Settings, folder: str) -> Settings:
    """By the options' names. What is left as a list is an axis of the grid."""
    settings = {}
    for typed, given in table.items():
        key = typed.lstrip("-").replace("-", "_")
        if key in settings:
            raise InputError(f"{key} is given twice. Drop one.")
        given = [given] if isinstance(given, dict) and key in BASES else given
        flat = isinstance(given, list) and not any(isinstance(one, list) for one in given)
        if not isinstance(given, list) or (flat and key in _LISTS):
            settings[key] = _value(key, given, folder)
            continue
        values = settings[key] = [x for one in given for x in _values(key, one, folder)]
        if not values or len(set(map(repr, values))) < len(values):
            raise InputError(f"{key} is {given!r}; list one or more values, each once.")
    return settings


def _values(key: str, given: Any, folder: str) -> list[Any]:
    """A table names a class, and gives it with each point of the grid of its arguments."""
    if not (isinstance(given, dict) and key in BASES):
        return [_value(key, given, folder)]
    arguments = {name: value for name, value in given.items() if name != "class"}
    with _naming(key):
        own = Own.of(given.get("class"), folder)
    points = itertools.islice(_grid(arguments), _MOST_CELLS + 1)
    return [replace(own, arguments=point) for point in points]


def _value(key: str, given: Any, folder: str, known: Settings = _KNOWN) -> Any:
    """A path is taken from the study file's folder, if it is found there."""
    if not (declared := known.get(key)):
        close = suggestion(key, [*known, "problem", "arm", "size"])
        raise InputError(
            f"there is no setting {key!r} here.{close} The top of the file takes "
            f"{some(_OF_THE_TOP, 10)}. [problem] and arms take the flags of simulate and fit, "
            "except those about a run folder. Write --no-X as X = false."
        )
    if isinstance(given, list) and key in _LISTS:
        return tuple(given)
    switch = declared.kind is SWITCH or declared.bare is not None or key == "intercept"
    if not isinstance(given, str | int | float) or (isinstance(given, bool) and not switch):
        raise InputError(f"{key} is {given!r}; give {declared.kind.wanted}.")
    if is_path(key, given) and os.path.exists(beside := os.path.join(folder, str(given))):
        return beside
    return given


def is_path(key: str, value: Any) -> bool:
    words = _KNOWN[key].kind.metavar.split("|") if key in _KNOWN else []
    return isinstance(value, str) and value not in words and bool({"FILE", "DIR"} & set(words))


def _grid(settings: Settings) -> Iterator[Settings]:
    axes = (value if isinstance(value, list) else [value] for value in settings.values())
    return (dict(zip(settings, point, strict=True)) for point in itertools.product(*axes))


def _cell(name: str, problem: Settings, arm: Settings) -> Cell:
    """Sort the settings into those of the simulation and those of the fit."""
    fit = problem | arm
    if "data" in fit:
        for key in sorted(_DRAWN & fit.keys()):
            raise InputError(f"{key} describes a simulation, and has no effect with data. Drop it.")
        return Cell(name, fit, {})
    reading = declarations(ReadingOptions).keys() - declarations(GraphFileOptions).keys()
    for key in sorted((reading - {"graph"} | {"test_data"}) & fit.keys()):
        raise InputError(f"{key} has no effect without data. Add that, or drop it.")
    scenario = {key: fit.pop(key) for key in list(fit) if key in _DRAWN}
    scenario |= {k: v for k, v in problem.items() if k in _BOTH and not isinstance(v, Own)}
    if "noise" in problem and "noise" not in arm:  # that of the data, and not of the messages
        del fit["noise"]
    if isinstance(scenario.get("intercept"), str):
        del scenario["intercept"]
    if isinstance(fit.get("intercept"), bool):
        scenario["intercept"] = fit.pop("intercept")
    if fit.get("graph") == "complete":
        scenario["topology"] = fit.pop("graph")
    refuse_idle_scenario(scenario, generated="graph" not in fit)
    return Cell(name, fit, scenario)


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
