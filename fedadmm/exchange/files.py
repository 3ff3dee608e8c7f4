"""A summary and a request, and their JSON. Both come from other people, so nothing is trusted."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from msgspec import Meta, convert

from fedadmm.arrays import Floats
from fedadmm.errors import InputError
from fedadmm.exchange.design import ROLES, Setup
from fedadmm.posterior.dependence import Dependence, candidates
from fedadmm.read.names import cleaned, shown
from fedadmm.read.text import read_bytes
from fedadmm.store.run_folder import REQUEST

FORMAT = 2
Source = str | os.PathLike[str] | Mapping[str, Any]
"""A file, or what `json.load` makes of it."""

Structure = Literal["alike", "clusters", "by-term", "smooth", "independent"]
"""From the one that lets sites differ least."""

Sums = dict[str, Floats]
"""Those by which a summary says how far its rows can be trusted: see posterior/moments.py."""
MATRICES = ("null", "information", "variances", "expected", "observed", "influence")
NUMBERS = ("ratio", "freedom", "blocks", "tails", "sorted")

_T = TypeVar("_T", "Summary", "Request")
_LARGEST = 1e150  # so that a square is finite
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass(frozen=True)
class Exchange:
    """What a request says of itself, and its answers repeat."""

    id: str
    number: Annotated[int, Meta(gt=1)]
    """Of the exchange that it asks for. The first needs no request."""
    heard: Annotated[tuple[str, ...], Meta(min_length=1)]
    """The sites whose summaries it was made from."""
    step: float
    """How far the fit lay from the points of those summaries."""
    choices: tuple[Structure, ...]
    """The structures that --lam auto has chosen so far, one for each change."""
    dependence: Dependence | None
    """Between a site's rows. The moments of the answers allow for it."""

    def __post_init__(self) -> None:
        _, share, decay = self.dependence or ("order", 0, 0)
        inside = 0 <= share <= 1 and 0 <= decay <= 1 and share * decay < 1
        _require(inside, "dependence", "a correlation")


@dataclass(frozen=True, eq=False)
class Summary:
    """One site's risk around a point. Its coefficients are those of (x − means)/spreads."""

    site: str
    setup: Setup
    answers: Exchange | None
    rows: Annotated[int, Meta(gt=0, lt=10**12)]
    weight: Annotated[float, Meta(ge=1 / _LARGEST)]
    means: Floats
    spreads: Floats
    dispersion: Annotated[float, Meta(ge=0)]
    point: Floats
    loss: float
    gradient: Floats
    hessian: Floats
    moments: Sums
    withheld: Annotated[int, Meta(ge=0)]
    """Further rows, which the site left out because the summary would have singled them out."""

    def to_json(self) -> dict[str, Any]:
        p = len(self.point)
        holds = [
            f"Averages over the {self.rows:,} rows of {self.site}. No row is listed, and no "
            "least or greatest value.",
            "setup: the model, the names of the columns, and the labels that occur in them.",
            *["formula: a curved term's mean, spread and skewness."] * bool(self.setup.formula),
            "rows, weight, withheld: the number of rows, the sum of their weights, and the number "
            "of further rows that were left out because they would have stood out.",
            "means, spreads: each predictor's mean and standard deviation; for a label, its share.",
            "dispersion: one number for how far the responses scatter around this site's own fit.",
            f"point: {p} coefficients; this site's own fit, or those that a request asked about.",
            f"loss, gradient, hessian: the mean misfit at that point, its {p} slopes and its "
            f"{p} x {p} curvatures.",
            "moments: sums of squared residuals times products of columns, and how alike "
            "neighbouring rows are; from these come the standard errors.",
            "Together they tell as much as this site's regression table, with robust errors and "
            "the covariances of its columns. No noise is added, and whoever fits can read it all.",
        ]
        content = {"format": FORMAT, "kind": "summary", "holds": holds, **_plain(self)}
        read_summary(content, "The summary", "Check the table's units and labels.")
        return content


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


def shapes_of(setup: Setup, p: int) -> dict[str, tuple[int, ...]]:
    columns = 1 if setup.built.linear_predictor else p  # of the residuals
    along = {"serial": (2, columns), "profile": (len(candidates(setup.kind or "order")), columns)}
    sums = dict.fromkeys(MATRICES, (p, p)) | dict.fromkeys(NUMBERS, ())
    return sums | along | {"gradients": (p,)}


def as_modelled(variances: Floats, ratio: Floats, freedom: Floats) -> Sums:
    expected = variances * (freedom > 0)
    return {"observed": ratio * expected, "expected": expected, "influence": 0 * expected}


def site_of(path: str | os.PathLike[str]) -> str:
    """The device that a summary's file is named after."""
    name = os.fsencode(os.path.basename(path)).decode(errors="replace")
    if not name.lower().endswith(".json") or not cleaned(name[:-5]) or _UNPRINTABLE.search(name):
        raise InputError(f"Name a summary after its site, as in leeds.json, not {shown(name)}.")
    return cleaned(name[:-5])


def _plain(whole: Summary | Request) -> dict[str, Any]:
    return dict(json.loads(json.dumps(asdict(whole), default=lambda array: array.tolist())))


def read_summary(
    source: Source, place: str, remedy: str = "Ask the site to summarize again."
) -> Summary:
    """`place` names it in messages."""
    return _read(source, place, Summary, remedy)


def read_request(source: Source, place: str) -> Request:
    return _read(source, place, Request, "Ask whoever fits to send it again.")


def _read(source: Source, place: str, form: type[_T], remedy: str) -> _T:
    """msgspec checks the entries against the types of the `form`."""
    content: Any = source
    if isinstance(source, str | os.PathLike):
        data = read_bytes(os.fspath(source))
        try:
            content = json.loads(data)
        except (ValueError, RecursionError) as error:
            why = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise InputError(f"{place} is cut short, or is not JSON ({why}). {remedy}") from None
    kind = form.__name__.lower()
    if (said := content.get("kind") if isinstance(content, Mapping) else None) != kind:
        other = f"a {said}, not a {kind}" if said in ("summary", "request") else f"not a {kind}"
        advice = "Move it elsewhere." if kind == "summary" else f"Give the run's {REQUEST}."
        raise InputError(f"{place} is {other} from fedadmm. {advice}")
    if (version := repr(content.get("format"))) not in ("1", "2"):
        raise InputError(f"{place} has format {version:.20}, not {FORMAT}. Upgrade fedadmm.")
    entries = {name: content[name] for name in content if name not in ("format", "kind", "holds")}
    try:
        entries = _from_format_1(entries, kind) if version == "1" else entries
        _check_values(entries, kind)
        found = convert(entries, form, dec_hook=lambda _, one: np.array(one, np.float64))
        if _plain(found) != entries:
            raise ValueError("an entry is missing or unknown")
        _check_setup(found.setup)
        if isinstance(found, Request):
            for name, point in found.coefficients.items():
                _require(point.shape == (found.setup.size,), name, f"{found.setup.size} numbers")
            return found
        _check_summary(found)
        if version == "1":
            found.moments.update(_moments_of_format_1(found))
        else:
            _check_moments(found)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place} is damaged: {error}. {remedy}") from None
    return found


def _from_format_1(entries: dict[str, Any], kind: str) -> dict[str, Any]:
    """With the entries that it lacks. A summary's moments are made once the rest is checked."""
    if isinstance(setup := entries.get("setup"), Mapping):
        entries["setup"] = {**setup, "formula": []}
    for name in ("answers", "exchange"):
        if isinstance(exchange := entries.get(name), Mapping):
            entries[name] = {**exchange, "dependence": None}
    return entries | {"withheld": 0, "moments": {}} if kind == "summary" else entries


def _moments_of_format_1(one: Summary) -> Sums:
    """A Hessian and a dispersion alone show no design effect and no dependence."""
    model, p, information = one.setup.built, len(one.point), one.weight * one.hessian
    spent = 1 if model.vector_target else np.linalg.matrix_rank(one.hessian)
    freedom = np.maximum(one.rows - spent, 0.0)
    unbiased = one.weight / max(freedom, 1) if model.quadratic else 1
    ratio = one.dispersion * unbiased * (freedom > 0)
    sums = {name: np.zeros(shape) for name, shape in shapes_of(one.setup, p).items()}
    sums |= as_modelled(information, ratio, freedom) | {"gradients": one.weight * one.gradient}
    if model.vector_target:
        sums["observed"] *= one.spreads**2 / max(one.dispersion, 1e-300)
        ratio, freedom = ratio / p, freedom * p
    sums |= dict.fromkeys(("null", "information", "variances"), information)
    return sums | {"ratio": ratio, "freedom": freedom, "blocks": freedom, "tails": np.array(1.0)}


def _require(holds: Any, name: str, wanted: str) -> None:
    if not holds:
        raise ValueError(f"{shown(name)} is not {wanted}")


def _check_values(value: Any, name: str) -> None:
    """At any depth, text can be shown on a terminal and numbers can be squared."""
    if isinstance(value, Mapping):
        for key, part in value.items():
            _check_values([key, part], str(key))
    elif isinstance(value, list):
        for part in value:
            _check_values(part, name)
    elif isinstance(value, str):
        _require(len(value) <= 1000 and not _UNPRINTABLE.search(value), name, "printable text")
    elif value is not None:
        real = isinstance(value, int | float) and not isinstance(value, bool)
        _require(real and abs(value) <= _LARGEST, name, f"a number below {_LARGEST:g} in size")


def _check_setup(setup: Setup) -> None:
    for names in (setup.target, setup.classes, setup.lacking, *setup.schema.levels.values()):
        distinct = names is None or 0 < len(names) == len(set(names))
        _require(distinct, "setup", "made of lists of different names")
    _require(setup.roles.keys() <= set(ROLES), "roles", "among the known ones")
    moments = [one.moments for term in setup.formula for one in term if one.moments]
    _require(all(one[0] >= 1 and one[2] >= 0 for one in moments), "moments", "those of rows")
    setup.check()


def _check_summary(summary: Summary) -> None:
    """Refuse numbers that no rows could have given."""
    k, p = len(summary.setup.features), summary.setup.size
    shapes = {"means": (k,), "spreads": (k,), "point": (p,), "gradient": (p,), "hessian": (p, p)}
    for name, shape in shapes.items():
        _require(getattr(summary, name).shape == shape, name, f"an array of shape {shape}")
    _require((summary.spreads >= 0).all(), "spreads", "at least 0")
    _require(_is_semidefinite(summary.hessian), "hessian", "symmetric and positive semidefinite")
    model, curvatures = summary.setup.built, np.diag(summary.hessian)
    bounded = model.counts or model.censored or curvatures.max() <= 1 + 1e-6
    _require(bounded, "hessian", "at most 1, as this model's is in standardized units")
    steepest = 1 + 1e-6 if model.binary or model.multiclass else np.inf
    gentle = (abs(summary.gradient) <= np.where(curvatures, steepest, 1e-9)).all()
    _require(gentle or not model.likelihood, "gradient", "possible with this hessian")
    column = np.append(summary.gradient, 2 * summary.loss)
    squares = np.column_stack([np.vstack([summary.hessian, summary.gradient]), column])
    _require(not model.quadratic or _is_semidefinite(squares), "loss", "that of a sum of squares")
    for predictor, own in summary.setup.spans():
        are_shares = summary.means[own].min() >= 0 and summary.means[own].sum() <= 1 + 1e-9
        _require(are_shares or not predictor.levels, "means", "the shares of the labels")


def _check_moments(summary: Summary) -> None:
    sums, shapes = summary.moments, shapes_of(summary.setup, summary.setup.size)
    _require({name: one.shape for name, one in sums.items()} == shapes, "moments", "of this model")
    _require(min(sums[name] for name in NUMBERS) >= 0, "moments", "made of counts and variances")
    _require(sums["freedom"] <= summary.rows * summary.setup.size, "freedom", "that of its rows")
    for name in ("null", "information", "variances"):
        _require(_is_semidefinite(sums[name]), name, "symmetric and positive semidefinite")


def _is_semidefinite(matrix: Floats) -> bool:
    root = np.sqrt(np.maximum(np.abs(np.diag(matrix)), 1 / _LARGEST))
    scaled = matrix / root / root[:, None]
    if np.abs(scaled).max() > 1 + 1e-6 or np.abs(scaled - scaled.T).max() > 1e-9:
        return False
    return bool(np.linalg.eigvalsh(scaled)[0] > -1e-9 * len(matrix))
