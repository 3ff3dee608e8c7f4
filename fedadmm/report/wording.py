"""What a fit found, in plain words, for the summary and the report alike."""

import math
import re

import numpy as np

from fedadmm.errors import counted, some
from fedadmm.model.catalog import MODELS
from fedadmm.report.findings import Findings, Quantity, Term, rows_of, short

_MOST_SENTENCES = 3
_BASIS = re.compile(r"(\b(?:spline|poly)\(.*?, \d+\))\[\d+\]")


def finding(found: Findings) -> list[str]:
    """A title, and then sentences."""
    record = found.record
    if found.is_network:
        networks = int(found.clusters.max()) + 1
        about = "about " * bool(networks > 1 and record.get("clusters_approximate"))
        title = f"{about}{counted(networks, 'network')} for {found.counted(len(found.clusters))}"
        size = counted(len(found["coefficients"]) - 1, "parameter")
        return [title.capitalize(), f"A network has {size}."]
    title, said = _title(found), _tested(found) if found.has("terms") else _described(found)
    if clustered_terms(found):
        said = _by_term(found) + said * bool(found.effect)
    if found.has("terms") and len(found.effect) == 1:
        if found.settings.get("structure") not in (None, "alike", "independent"):
            said.append(f"{title}.")
        title = f"{_value_is(found, found.effect[0])} {_figures(found, found.effect[0], 'mean')}"
    title = f"Not converged: {title}" if found.stopped_short else title
    title = f"Provisional: {title}" if record["status"] == "exchange_needed" else title
    if blank := record.get("unidentified"):
        at = 0 if "effect" in record and not found.effect else len(said)
        said.insert(at, f"Nothing can be estimated for {_listed(blank, 8)}.")
    if odd := record.get("left_out"):
        who, are, were = (found.many, "are", "were") if odd[1:] else (found.one, "is", "was")
        said.append(f"{who} {_listed(odd)} {are} unlike the rest, and {were} fitted alone.")
    return [text[0].upper() + text[1:] for text in (title, *said)]


def levels_lead(found: Findings) -> bool:
    """Whether the finding is one about the devices' levels, and not about an effect."""
    if not found.has("levels") or found.effect:
        return False
    if any(term.is_slope and term.differs for term in found.terms):
        return False
    return found.levels.p < found.alpha or not found.terms[-1].is_slope


def clustered_terms(found: Findings) -> list[Term]:
    """Under `by-term`, the slopes that have clusters; or, if none has, the intercepts."""
    if found.settings.get("structure") != "by-term":
        return []
    clustered = [term for term in found.leading if 1 < _count(found, term) < found.regular.sum()]
    return [term for term in clustered if term.is_slope] or clustered


def _count(found: Findings, term: Term) -> int:
    return len(np.unique(term.clusters[found.regular]))


def _whole(name: str) -> str:
    """A column's name or, for one of a spline's or a polynomial's, that of the whole curve."""
    return _BASIS.sub(r"\1", name)


def _listed(names: list[str], most: int = 5) -> str:
    return some(map(short, dict.fromkeys(map(_whole, names))), most)


def _once_each(terms: list[Term]) -> list[Term]:
    """Of a curve's columns, only the first."""
    first = {_whole(term.name): term for term in reversed(terms)}
    return [first[name] for name in dict.fromkeys(_whole(term.name) for term in terms)]


def _title(found: Findings) -> str:
    record, settings, total = found.record, found.settings, len(found.clusters)
    apart = len(record.get("left_out", ()))
    count, clusters = total - apart, max(int(found.clusters.max()) + 1 - apart, 1)
    devices = f"{count:,} of the " * bool(apart) + found.counted(total)
    if count == 1:
        return f"one {found.one} with its own model"
    if "privacy" in record:  # noise makes all estimates differ
        return f"private estimates for {devices}, with noise added"
    if names := [term.name for term in clustered_terms(found)]:
        return f"{devices} form clusters for single coefficients: {_listed(names, 4)}"
    unclustered = settings.get("structure") in ("independent", "smooth") or clusters >= count
    alike = not (apart or any(term.differs for term in found.terms))
    if found.has("terms") and (unclustered if clusters > 1 else alike):
        return f"the {found.counted(int(found.regular.sum()))} {_difference(found)}"
    if clusters == 1:
        who = devices if apart else f"all {devices}" if count > 2 else f"both {found.many}"
        return f"{who} share one model{_exception(found)}"
    if clusters >= count:
        return f"the {devices} differ most in {_subject(found, found.by_variation[0])}"
    about = "about " * bool(record.get("clusters_approximate"))
    own_levels = settings.get("intercept") in ("free", "smooth") or has_baselines(found)
    return f"{devices} form {about}{clusters:,} clusters{' in their slopes' * own_levels}"


def has_baselines(found: Findings) -> bool:
    """Whether the devices have levels of their own, but no intercepts."""
    return found.has("levels") and found.terms[0].is_slope


def _exception(found: Findings) -> str:
    """What the devices of a single cluster do not have in common."""
    own = ["the intercept"] * (found.settings.get("intercept") in ("free", "smooth"))
    own += found.settings.get("free_columns") or ()
    fused = ~np.isin(found.names, found.record.get("left_out", ()))
    if own and any(np.ptp(term.coefficients[fused]) for term in found.terms):
        return f", apart from {_listed(own)}"
    differing = [term for term in found.leading if term.differs]
    if differing and not found.record.get("outliers"):  # which the tests count too
        return f", though they differ in {_subject(found, differing[0])}"
    return ", apart from their baselines" * bool(found.model and found.model.censored)


def _difference(found: Findings) -> str:
    """In what the devices differ, where they do not form clusters."""
    named = [_subject(found, t) for t in _once_each([t for t in found.by_variation if t.differs])]
    tested_alone = has_baselines(found) or (found.has("levels") and not found.terms[0].known)
    named += ["their level"] * bool(tested_alone and found.levels.differs)
    if named:
        named = named if len(named) <= 2 else [named[0], f"{len(named) - 1} other terms"]
        along = ", with neighbours alike" * (found.settings.get("structure") == "smooth")
        return f"differ in {' and '.join(named)}{along}"
    weighed = rows_of(found["search"]) if found.has("search", "log_evidence") else []
    unlikely = [row["structure"] for row in weighed if row["probability"] < found.alpha]
    if "alike" in unlikely and found.clusters.any():
        return "differ, though not clearly in any one coefficient"
    if suspected := [term for term in found.terms if term.p < found.alpha]:
        return f"may differ in {_subject(found, min(suspected, key=lambda term: term.p))}"
    untested = bool(found.model and found.model.censored and not found.has("levels"))
    return "do not differ detectably" + " in their coefficients" * untested


def _subject(found: Findings, term: Term, measure: str = "effect") -> str:
    name, model, of_class = _whole(term.name), found.model, ""
    if model and model.multiclass:  # the columns are CLASS:TERM
        label, _, name = name.partition(":")
        of_class = f" for class {short(label)}"
    if not term.is_slope:
        level = "their level" if measure == "effect" else "the level"
        return (f"the {term.ratio}" if term.ratio else level) + of_class
    if model and model.vector_target:
        return f"the mean of {short(name, 40)}"
    is_effect = found.record["model"] in MODELS or (model and model.linear_predictor)
    return f"the {measure + ' of' if is_effect else 'parameter'} {short(name, 40)}{of_class}"


def _measure(found: Findings, term: Term) -> str:
    """The subject of a sentence that gives a term's value."""
    return _subject(found, term, (term.ratio or "effect") if term.is_slope else "level")


def _value_is(found: Findings, term: Term) -> str:
    return f"{_measure(found, term)} {'are' if term.ratio == 'odds' else 'is'}"


def _figures(found: Findings, term: Term, column: str, p: float = math.nan, words: str = "") -> str:
    value, low, high = rounded(*term.read(term.with_ends(column)))
    test = f", p {p_value(p, '= ')}" * math.isfinite(p)
    return f"{value}{words} ({found.interval} {low} to {high}{test})"


def _tested(found: Findings) -> list[str]:
    """The leading terms, each with its value first and its variation second, and the levels."""
    has_slopes, has_levels = found.terms[-1].is_slope, found.has("levels")
    told = [
        term
        for term in found.leading
        if (term.of_interest if found.effect else not term.at_zero)
        or (term.p < found.alpha and (term.is_slope or not has_levels))
    ]
    said = [text for term in _once_each(told)[:_MOST_SENTENCES] for text in _of_term(found, term)]
    levels = [_of_levels(found)] if has_levels and math.isfinite(found.levels.p) else []
    return levels + said if levels_lead(found) and has_slopes else said + levels


def _of_term(found: Findings, term: Term) -> list[str]:
    if _BASIS.search(term.name):
        return [_of_curve(found, term)]
    alone = found.effect == [term]  # then the title has the figures
    varies = _verdict(found, term, "them" if alone else f"the {found.many}")
    if term.p < found.alpha and (span := _range(found, term)):
        varies += f", {span}"
    if term.at_zero:
        return [f"{_measure(found, term)} {varies}."]
    p = term["p_value"] if term.is_slope else math.nan
    average = math.isfinite(term.p) or term.varies
    if alone:
        said = "that is the average over the" if average else "it is one for all"
        said += f" {found.many}" + f" (p {p_value(p, '= ')})" * math.isfinite(p)
    else:
        figures = _figures(found, term, "mean", p, " on average" * bool(average))
        said = f"{_value_is(found, term)} {figures}"
    tested = math.isfinite(term.p) and (term.is_slope or not found.has("levels"))
    texts = [f"{said}." + f" It {varies}." * tested]
    if term.of_interest and math.isfinite(term["spread"]):
        spread, low, high = rounded(*term.with_ends("spread"))
        _, least, most = rounded(*term.read(term.with_ends("new")))
        scale = f" in the log {term.ratio}" * bool(term.ratio)
        texts.append(
            f"the spread between {found.many} is {spread} ({low} to {high}){scale}. At a new "
            f"{found.one}, {_measure(found, term)} may be from {least} to {most}."
        )
    if term.of_interest and math.isfinite(term["common"]):
        common = _figures(found, term, "common", term["common_p_value"])
        texts.append(f"taken as common to these {found.many}, it is {common}.")
    return texts


def _of_curve(found: Findings, term: Term) -> str:
    """One column's value says little, so a curve has its joint test. `term` differs the most."""
    label = re.sub("=[^:]*", "", _whole(term.name))  # without the levels of its factors
    tests = rows_of(found["joint_tests"]) if found.has("joint_tests") else []
    said = f"{_subject(found, term)} is a curve"
    for p in (test["p_value"] for test in tests if label.endswith(test["term"])):
        flat = "not flat" if p < found.alpha else "not detectably different from flat"
        said = f"{_subject(found, term)} is {flat} on average (joint p {p_value(p, '= ')})"
    varies = _verdict(found, term, f"the {found.many}", with_p=False)
    return f"{said}." + f" It {varies}." * math.isfinite(term.p)


def _verdict(found: Findings, quantity: Quantity, among: str, with_p: bool = True) -> str:
    if not quantity.p < found.alpha:
        return f"does not differ detectably between {among}"
    test = f" (p {p_value(quantity.p, '= ')})" * with_p
    return f"{'differs' if quantity.differs else 'may differ'} between {among}{test}"


def _of_levels(found: Findings) -> str:
    levels, table = found.levels, found["levels"]
    said = f"the level {_verdict(found, levels, f'the {found.many}')}."
    if not levels.p < found.alpha:
        return said
    above, below = ((found.regular & out).sum() for out in (table["lower"] > 0, table["upper"] < 0))
    adjusted = "For the same predictors, the" if found.terms[-1].is_slope else "The"
    return (
        f"{said} {adjusted} {levels.label} runs {_range(found, levels) or 'near 0'}. "
        f"By their intervals, {above or 'none'} {'is' if above < 2 else 'are'} above average and "
        f"{below or 'none'} below."
    )


def _by_term(found: Findings) -> list[str]:
    """The value in each large cluster of the leading terms, and then what the other slopes do."""
    said, told = [], [t for t in clustered_terms(found) if not _BASIS.search(t.name)]
    for term in told[:_MOST_SENTENCES]:
        cells = np.vstack([term.coefficients, term.by_device("intervals", "lower", "upper")])
        parts, count = [], _count(found, term)
        for label in np.argsort(-np.bincount(term.clusters[found.regular]))[: min(count, 4)]:
            members = np.flatnonzero(term.clusters == label)
            value, low, high = rounded(*term.read(np.median(cells[:, members], axis=1)))
            names = ", ".join(map(found.name, members[:6])) + ", …" * (len(members) > 6)
            parts.append(f"{value} ({low} to {high}) in {found.counted(len(members))} ({names})")
        parts += [f"otherwise in {counted(count - 4, 'smaller cluster')}"] * (count > 4)
        said.append(f"{_value_is(found, term)} {'; '.join(parts)}.")
    others = [t for t in found.leading if t.is_slope and t not in told[:_MOST_SENTENCES]]
    ways = {1: "alike everywhere", int(found.regular.sum()): f"different in each {found.one}"}
    names_by_way: dict[str, list[str]] = {}
    for term in _once_each(sorted(others, key=lambda term: -_count(found, term))):
        names_by_way.setdefault(ways.get(_count(found, term), "clustered"), []).append(term.name)
    return said + [f"the effect of {_listed(n, 8)} is {way}." for way, n in names_by_way.items()]


def _described(found: Findings) -> list[str]:
    """Without intervals there is nothing to test, so this only says what the estimates are."""
    said = []
    for term in _once_each([*found.effect, found.by_variation[0], found.term()]):
        subject = _measure(found, term) + " at the predictors' means" * term.at_zero
        if _BASIS.search(term.name):
            said.append(f"{_subject(found, term)} is a curve, whose coefficients are below.")
        elif span := _range(found, term):
            said.append(f"the estimates of {subject} run {span}.")
        elif not _ranks_nothing(found, term):
            (value,) = rounded(term.read(term.values[found.regular])[0])
            said.append(f"the estimate of {subject} is {value}.")
    return said[:_MOST_SENTENCES]


def _ranks_nothing(found: Findings, quantity: Quantity) -> bool:
    """True of an intercept at predictors of 0, in a run that did not record their means."""
    at_zero = isinstance(quantity, Term) and quantity.at_zero
    return at_zero and not any(found.record["scaling"]["centre"])


def _range(found: Findings, quantity: Quantity) -> str:
    """Empty if all devices have the same value."""
    values = quantity.read(quantity.values)
    ends = [int(np.nanargmin(values)), int(np.nanargmax(values))]
    if _ranks_nothing(found, quantity) or np.ptp(values[ends]) <= 1e-9 * abs(values[ends]).max():
        return ""
    low, high = rounded(*values[ends])
    noun = f"{found.one} " * found.name(ends[0]).isdecimal()
    at = [f" in {noun}{found.name(u)}" * int((values == values[u]).sum() == 1) for u in ends]
    return f"from {low}{at[0]} to {high}{at[1]}"


def rounded(*values: float, digits: int = 3, gap: float = 0.0) -> list[str]:
    """Numbers to be read together, to two digits of `gap`, or of half their range.

    If all are equal, each gets `digits` significant ones. NaN is empty.
    """
    finite = [value for value in values if math.isfinite(value)]
    largest = max(map(abs, finite), default=0.0)
    gap = gap or ((max(finite) - min(finite)) / 2 if finite else 0.0)
    if gap <= 1e-9 * largest:
        gap = largest / 10 ** (digits - 2)
    decimals = 1 - math.floor(math.log10(gap)) if gap else 0
    if finite and 0.1 <= min(finite) < 1 and decimals == 1:
        decimals = 2  # 0.6 says too little of a ratio
    form = ".3g" if decimals > 7 or largest >= 1e9 else f"z,.{max(decimals, 0)}f"
    # A ratio, or an interval that excludes 0, must not be rounded down to 0.
    least = 10.0 ** -max(decimals, 0) if finite and min(finite) > 0 else 0.0
    return ["" if math.isnan(x) else format(x, ".2g" if abs(x) < least else form) for x in values]


def p_value(p: float, equals: str = "") -> str:
    return "" if math.isnan(p) else "< 0.001" if p < 0.001 else f"{equals}{p:.{2 + (p < 0.1)}f}"
