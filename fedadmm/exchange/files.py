"""A summary and a request, and their JSON. Both come from other people, so nothing is trusted."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.data.schema import Predictor
from fedadmm.errors import InputError
from fedadmm.exchange.design import ROLES, SETTINGS, Setup
from fedadmm.read.names import cleaned, shown
from fedadmm.read.text import read_bytes
from fedadmm.store.write import atomic

FORMAT = 1
REQUEST = "request.json"
Source = str | os.PathLike[str] | Mapping[str, Any]
"""A file, or what `json.load` makes of it."""

STRUCTURES = ("alike", "clusters", "smooth", "independent")
"""From the one that lets sites differ least."""

_T = TypeVar("_T")
_LARGEST = 1e150  # so that a square is finite
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass(frozen=True)
class Exchange:
    """What a request says of itself, and its answers repeat."""

    id: str
    number: int
    """Of the exchange that it asks for. The first needs no request."""
    heard: tuple[str, ...]
    """The sites whose summaries it was made from."""
    step: float
    """How far the fit lay from the points of those summaries."""
    choices: tuple[str, ...]
    """The structures that --lam auto has chosen so far, one for each change."""


@dataclass(frozen=True, eq=False)
class Summary:
    """One site's risk around a point. Its coefficients are those of (x − means)/spreads."""

    site: str
    setup: Setup
    answers: Exchange | None
    rows: int
    weight: float
    means: Floats
    spreads: Floats
    dispersion: float
    point: Floats
    loss: float
    gradient: Floats
    hessian: Floats

    def to_json(self) -> dict[str, Any]:
        p = len(self.point)
        holds = [
            f"Averages over the {self.rows:,} rows of {self.site}. No row is listed, and no "
            "least or greatest value.",
            "setup: the model, the names of the columns, and the labels that occur in them.",
            "rows, weight: the number of rows, and the sum of their weights.",
            "means, spreads: each predictor's mean and standard deviation; for a label, its share.",
            "dispersion: one number for how far the responses scatter around this site's own fit.",
            f"point: {p} coefficients; this site's own fit, or those that a request asked about.",
            f"loss, gradient, hessian: the mean misfit at that point, its {p} slopes and its "
            f"{p} x {p} curvatures.",
            "Together they tell as much as this site's regression table with the covariances of "
            "its columns. No noise is added, and whoever fits can read all of it.",
        ]
        return {"format": FORMAT, "kind": "summary", "holds": holds, **_plain(self)}


@dataclass(frozen=True, eq=False)
class Request:
    setup: Setup
    exchange: Exchange
    coefficients: dict[str, Floats]
    """Where each site is to summarize next, in the user's units, for `setup.size` coefficients."""

    def to_json(self) -> dict[str, Any]:
        holds = [
            "The model, and each site's provisional coefficients. Each site answers with:",
            f"fedadmm summarize --data TABLE --from {REQUEST} --out SITE.json",
        ]
        return {"format": FORMAT, "kind": "request", "holds": holds, **_plain(self)}


def site_of(path: str | os.PathLike[str]) -> str:
    """The device that a summary's file is named after."""
    name = os.fsencode(os.path.basename(path)).decode(errors="replace")
    if not name.lower().endswith(".json") or not cleaned(name[:-5]) or _UNPRINTABLE.search(name):
        raise InputError(f"Name a summary after its site, as in leeds.json, not {shown(name)}.")
    return cleaned(name[:-5])


def write_json(path: str | os.PathLike[str], content: dict[str, Any]) -> None:
    with atomic(path) as file:
        file.write(_laid_out(content).encode() + b"\n")


def leave_request(out: str, request: dict[str, Any] | None) -> None:
    """Put it in the run folder `out`; or, if there is none, take the last one away."""
    if request:
        write_json(Path(out, REQUEST), request)
    else:
        Path(out, REQUEST).unlink(missing_ok=True)


def _plain(value: Any) -> Any:
    if hasattr(value, "__dataclass_fields__"):
        value = {one.name: getattr(value, one.name) for one in fields(value)}
    if isinstance(value, dict):
        return {name: _plain(part) for name, part in value.items()}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _laid_out(value: Any, indent: str = "") -> str:
    """JSON for a person to read: what is short stands on one line, and so does a vector."""
    line, deeper = json.dumps(value, ensure_ascii=False), indent + "  "
    if len(line) < 70 or not isinstance(value, list | dict):
        return line
    if isinstance(value, dict):
        parts = [f"{_laid_out(name)}: {_laid_out(part, deeper)}" for name, part in value.items()]
    elif isinstance(value[0], float):
        return line
    else:
        parts = [_laid_out(part, deeper) for part in value]
    return f"{line[0]}\n{deeper}" + f",\n{deeper}".join(parts) + f"\n{indent}{line[-1]}"


def read_summary(source: Source, place: str) -> Summary:
    """`place` names it in messages."""
    found = _opened(source, place, "summary", Summary, "Ask the site to summarize again.")
    setup = _setup(found)
    k, p = len(setup.features), setup.size
    summary = Summary(
        site=found.text("site"),
        setup=setup,
        answers=found.optional("answers", lambda name: _exchange(found.part(name, Exchange))),
        rows=found.whole("rows", 1),
        weight=float(found.numbers("weight", least=1 / _LARGEST)),
        means=found.numbers("means", k),
        spreads=found.numbers("spreads", k, least=0),
        dispersion=float(found.numbers("dispersion", least=0)),
        point=found.numbers("point", p),
        loss=float(found.numbers("loss")),
        gradient=found.numbers("gradient", p),
        hessian=found.numbers("hessian", p, p),
    )
    _check_terms(summary, found)
    return summary


def read_request(source: Source, place: str) -> Request:
    found = _opened(source, place, "request", Request, "Ask whoever fits to send it again.")
    setup, sites = _setup(found), found.part("coefficients")
    size = setup.size
    coefficients = {name: sites.numbers(name, size) for name in sites.content}
    return Request(setup, _exchange(found.part("exchange", Exchange)), coefficients)


def _check_terms(summary: Summary, found: "_Fields") -> None:
    """Refuse numbers that no rows could have given."""
    if not _is_semidefinite(summary.hessian):
        found.refuse("hessian", "symmetric and positive semidefinite")
    model, curvatures = summary.setup.built, np.diag(summary.hessian)
    if not (model.counts or model.censored) and curvatures.max() > 1 + 1e-6:
        found.refuse("hessian", "at most 1, as this model's is in standardized units")
    steepest = 1 + 1e-6 if model.binary or model.multiclass else np.inf
    if model.likelihood and (abs(summary.gradient) > np.where(curvatures, steepest, 1e-9)).any():
        found.refuse("gradient", "what this model can have with this hessian")
    column = np.append(summary.gradient, 2 * summary.loss)
    squares = np.column_stack([np.vstack([summary.hessian, summary.gradient]), column])
    if model.quadratic and not _is_semidefinite(squares):
        found.refuse("loss", "what a sum of squares with this gradient and hessian can be")
    for predictor, own in summary.setup.spans():
        shares = summary.means[own]
        if predictor.levels and (shares.min() < 0 or shares.sum() > 1 + 1e-9):
            found.refuse("means", f"shares where it has the labels of {shown(predictor.column)}")


def _is_semidefinite(matrix: Floats) -> bool:
    root = np.sqrt(np.maximum(np.abs(np.diag(matrix)), 1 / _LARGEST))
    scaled = matrix / root / root[:, None]
    if np.abs(scaled).max() > 1 + 1e-6 or np.abs(scaled - scaled.T).max() > 1e-9:
        return False
    return bool(np.linalg.eigvalsh(scaled)[0] > -1e-9 * len(matrix))


def _setup(outer: "_Fields") -> Setup:
    found = outer.part("setup", Setup)
    settings, roles = found.part("settings", among=SETTINGS), found.part("roles", among=ROLES)
    setup = Setup(
        model=found.text("model"),
        settings={name: float(settings.numbers(name, least=0)) for name in settings.content},
        target=found.texts("target"),
        classes=found.optional("classes", found.texts),
        lacking=found.optional("lacking", found.texts),
        roles={name: roles.text(name) for name in roles.content},
        predictors=tuple(
            Predictor(one.text("column"), one.optional("levels", one.texts))
            for one in found.parts("predictors", Predictor)
        ),
    )
    try:
        setup.check()
    except InputError as error:
        raise InputError(f"{found.place}: {error}") from None
    return setup


def _exchange(found: "_Fields") -> Exchange:
    step = float(found.numbers("step", least=0))
    choices = found.content.get("choices")
    if not isinstance(choices, list) or not all(one in STRUCTURES for one in choices):
        found.refuse("choices", "a list of structures")
    heard = found.texts("heard")
    return Exchange(found.text("id"), found.whole("number", 2), heard, step, tuple(choices))


def _opened(source: Source, place: str, kind: str, form: Any, remedy: str) -> "_Fields":
    content: Any = source
    if isinstance(source, str | os.PathLike):
        data = read_bytes(os.fspath(source))
        try:
            content = json.loads(data, object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError) as error:
            why = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise InputError(f"{place} is cut short, or is not JSON ({why}). {remedy}") from None
    said = content.get("kind") if isinstance(content, Mapping) else None
    if said != kind:
        other = f"a {said}, not a {kind}" if said in ("summary", "request") else f"not a {kind}"
        advice = "Move it elsewhere." if kind == "summary" else f"Give the run's {REQUEST}."
        raise InputError(f"{place} is {other} from fedadmm. {advice}")
    if (version := _Fields(content, place, remedy).whole("format", 1)) != FORMAT:
        raise InputError(
            f"{place} has format {version}; this version reads {FORMAT}. Upgrade fedadmm."
        )
    names = ["format", "kind", "holds", *(one.name for one in fields(form))]
    return _Fields(content, place, remedy).only(names)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(content := dict(pairs)) < len(pairs):
        raise ValueError("an entry is given twice")
    return content


@dataclass(frozen=True)
class _Fields:
    """A JSON object, whose entries are checked as they are taken."""

    content: Mapping[str, Any]
    place: str
    remedy: str

    def refuse(self, name: str, wanted: str) -> NoReturn:
        fault = f"is not {wanted}" if name in self.content else "is missing"
        raise InputError(f"{self.place} is damaged: {shown(name)} {fault}. {self.remedy}")

    def only(self, names: Iterable[str]) -> "_Fields":
        for name in self.content.keys() - set(names):
            self.refuse(str(name), "a known entry")
        return self

    def optional(self, name: str, take: Callable[[str], _T]) -> _T | None:
        return None if self.content.get(name, "") is None else take(name)

    def part(self, name: str, form: Any = None, among: Iterable[str] = ()) -> "_Fields":
        if not isinstance(value := self.content.get(name), Mapping):
            self.refuse(name, "an object")
        part = _Fields(value, self.place, self.remedy)
        names = [one.name for one in fields(form)] if form else among
        return part.only(names) if names else part

    def parts(self, name: str, form: Any) -> list["_Fields"]:
        if not isinstance(values := self.content.get(name), list):
            self.refuse(name, "a list")
        return [_Fields({name: v}, self.place, self.remedy).part(name, form) for v in values]

    def text(self, name: str) -> str:
        if not _is_text(value := self.content.get(name)):
            self.refuse(name, "printable text")
        return str(value)

    def texts(self, name: str) -> tuple[str, ...]:
        values = self.content.get(name)
        listed = isinstance(values, list) and values and all(map(_is_text, values))
        if not listed or len(set(self.content[name])) < len(self.content[name]):
            self.refuse(name, "a list of different names")
        return tuple(self.content[name])

    def whole(self, name: str, least: int) -> int:
        value = self.content.get(name)
        if type(value) is not int or not least <= value < 10**12:
            self.refuse(name, f"a whole number from {least} to 10^12")
        return value

    def numbers(self, name: str, *shape: int, least: float = -_LARGEST) -> Floats:
        def fits(value: Any, shape: tuple[int, ...]) -> bool:
            if not shape:
                real = isinstance(value, int | float) and not isinstance(value, bool)
                return real and least <= value <= _LARGEST
            whole = isinstance(value, list) and len(value) == shape[0]
            return whole and all(fits(part, shape[1:]) for part in value)

        if not fits(self.content.get(name), shape):
            count = f"{' x '.join(map(str, shape))} numbers" if shape else "a number"
            self.refuse(name, f"{count} from {least:g} to {_LARGEST:g}")
        return np.array(self.content[name], np.float64)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and len(value) <= 1000 and not _UNPRINTABLE.search(value)
