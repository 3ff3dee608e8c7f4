"""What a fit found, in plain words and as a table, for the summary and the report alike."""

import math
from typing import Any, NamedTuple

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.errors import counted, some
from fedadmm.model.catalog import MODELS
from fedadmm.report.findings import Findings
from fedadmm.report.style import short

_MOST_SENTENCES = 3
_REGULAR = (
    "area center centre client clinic cohort department device district farm firm group hospital "
    "lab patient plant province region school sensor site state station store subject trial ward"
)
_PLURALS = {word: f"{word}s" for word in _REGULAR.split()} | {
    word: f"{word[:-1]}ies" for word in ("city", "country", "county", "facility", "study")
}


class Finding(NamedTuple):
    title: str
    sentences: list[str]


def finding(found: Findings) -> Finding:
    if found.is_network:
        count, networks = len(found.clusters), len(found.sizes)
        about = "about " * bool(networks > 1 and found.record.get("clusters_approximate"))
        title = f"{about}{counted(networks, 'network')} for {count:,} {noun(found, count)}"
        size = f"A network has {counted(len(found.columns), 'parameter')}."
        return Finding(title[0].upper() + title[1:], [size])
    title = _title(found)
    title = f"Not converged: {title}" if found.stopped_short else title
    title = f"Provisional: {title}" if found.record["status"] == "exchange_needed" else title
    tested = np.isfinite(found.by_term("mean")).any()
    telling = dict.fromkeys([int(found.by_variation[0]), term_of_interest(found)])
    sentences = _tested(found) if tested else [_described(found, j) for j in telling]
    if odd := found.record.get("left_out"):
        verb = "is unlike the rest, and was" if len(odd) == 1 else "are unlike the rest, and were"
        who = f"{noun(found, len(odd)).capitalize()} {some(map(short, odd))}"
        sentences.append(f"{who} {verb} fitted alone.")
    return Finding(title[0].upper() + title[1:], sentences)


def noun(found: Findings, count: int = 2) -> str:
    """What the user calls a device, if the name of its column says so."""
    column = found.settings.get("device") or found.record.get("schema", {}).get("device")
    word = str(column).lower().removesuffix("_id").removesuffix("_name")
    word = word if word in _PLURALS else "device"
    return word if count == 1 else _PLURALS[word]


def differing(found: Findings) -> Flags:
    """The terms that differ between devices, by Holm's procedure over all that were tested."""
    p = found.by_term("p_varies")
    order = np.argsort(p)[: int(np.isfinite(p).sum())]
    adjusted = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1))
    return np.isin(np.arange(len(p)), order[adjusted < 1 - found.confidence])


def term_of_interest(found: Findings) -> int:
    """The column to draw if only one is: a slope, unless only an intercept differs."""
    ranked, detected = found.by_variation, differing(found)
    is_slope, varies = np.isin(ranked, found.slopes), np.ptp(found.coefficients, axis=0) > 0
    return int(ranked[np.lexsort((~is_slope, ~varies[ranked], ~detected[ranked]))[0]])


def terms_that_differ(found: Findings) -> list[int]:
    """Those worth a picture by device: that are found to differ, or else the most telling one."""
    varies = np.ptp(found.coefficients, axis=0) > 1e-9 * np.abs(found.coefficients).max(axis=0)
    detected = differing(found)
    columns = [j for j in leading(found) if detected[j]] or [term_of_interest(found)]
    return [j for j in columns if varies[j]]


def _title(found: Findings) -> str:
    """It counts the devices that were fitted together."""
    odd = len(found.record.get("left_out") or ())
    count, clusters = int(found.sizes.sum()) - odd, max(len(found.sizes) - odd, 1)
    devices, structure = f"{count:,} {noun(found, count)}", found.settings.get("structure")
    if count == 1:
        return f"one {noun(found, 1)} with its own model"
    if "privacy" in found.record:  # noise makes all estimates differ
        return f"private estimates for {devices}, with noise added"
    if structure == "alike" and found.has("terms") and not differing(found).any():
        return f"the {devices} do not differ detectably"
    if clusters == 1:
        return f"{f'all {devices}' if count > 2 else f'both {noun(found)}'} share {_shared(found)}"
    if found.has("terms") and (structure in ("independent", "smooth") or clusters >= count):
        return f"the {devices} {_difference(found)}"
    if clusters >= count:
        return f"the {devices} differ most in {_subject(found, int(found.by_variation[0]))}"
    about = "about " * bool(found.record.get("clusters_approximate"))
    own = " in their slopes" * (found.settings.get("intercept") in ("free", "smooth"))
    return f"{devices} form {about}{clusters:,} clusters{own}"


def _shared(found: Findings) -> str:
    """What the devices of a single cluster have in common."""
    own = ["the intercept"] * (found.settings.get("intercept") in ("free", "smooth"))
    own += map(short, found.settings.get("free_columns") or ())
    if own and np.ptp(found.coefficients[found.regular], axis=0).any():
        return f"one model, apart from {some(own)}"
    if differing(found).any():
        return f"one model, though they differ in {_subject(found, leading(found)[0])}"
    return "one model"


def _difference(found: Findings) -> str:
    """In what the devices differ, where they do not form clusters."""
    detected, most = differing(found), int(found.by_variation[0])
    if ranked := [j for j in found.by_variation.tolist() if detected[j]]:
        named = [_subject(found, j) for j in ranked[: 1 if len(ranked) > 2 else 2]]
        named += [f"{len(ranked) - 1} other coefficients"] * (len(ranked) > 2)
        along = ", with neighbours alike" * (found.settings.get("structure") == "smooth")
        return f"differ in {' and '.join(named)}{along}"
    if not _chance_of_alike(found) < 1 - found.confidence:
        p = np.nan_to_num(found.by_term("p_varies"), nan=1)
        if p.min() < 1 - found.confidence:
            return f"may differ in {_subject(found, int(p.argmin()))}"
        return "do not differ detectably"
    if most not in found.slopes:
        others = ", but not detectably in any effect" * bool(len(found.slopes))
        return f"differ in their baseline{others}"
    return "differ, though not detectably in any one coefficient"


def _chance_of_alike(found: Findings) -> float:
    """NaN if that was not weighed."""
    if not found.by_evidence or "alike" not in (names := found["search"].text("structure")):
        return math.nan
    return float(found["search"].numbers("probability")[names.index("alike")])


def _subject(found: Findings, j: int) -> str:
    name, model, of_class = found.columns[j], found.model, ""
    if model and model.multiclass:  # the columns are CLASS:TERM
        label, _, name = name.partition(":")
        of_class = f" for class {short(label)}"
    if j not in found.slopes:
        return f"the {ratio_of(found, j) or 'intercept'}{of_class}"
    if model and model.vector_target:
        return f"the mean of {short(name, 40)}"
    is_effect = found.record["model"] in MODELS or (model and model.linear_predictor)
    return f"the {'effect of' if is_effect else 'parameter'} {short(name, 40)}{of_class}"


def ratio_of(found: Findings, j: int) -> str | None:
    """What e^coefficient is called for this column, if it has a name."""
    if found.ratio_name and not len(found.slopes):  # an intercept alone is a log rate, or log odds
        return found.ratio_name.removesuffix(" ratio")
    return found.ratio_name if j in found.slopes else None


def label_of(found: Findings, j: int) -> str:
    """For an axis that shows the column `as_read`."""
    name = short(found.columns[j])
    alone = ratio_of(found, j) or name
    return f"{ratio_of(found, j) or 'coefficient'} of {name}" if j in found.slopes else alone


def as_read(found: Findings, j: int, values: Floats) -> Floats:
    """Coefficients of a column as people read them: as ratios, where that applies."""
    with np.errstate(over="ignore"):
        return np.exp(values) if ratio_of(found, j) else values


def leading(found: Findings) -> list[int]:
    """The columns, from the one with most to say: those that differ, then the clearest slopes."""
    with np.errstate(all="ignore"):
        z = np.nan_to_num(np.abs(found.by_term("mean") / found.by_term("std_error")))
    is_slope = np.isin(np.arange(len(z)), found.slopes)
    rank = np.argsort(found.by_variation)
    detected, suspected = differing(found), found.by_term("p_varies") < 1 - found.confidence
    return list(map(int, np.lexsort((rank, -z * ~detected, ~is_slope, ~suspected, ~detected))))


def _tested(found: Findings) -> list[str]:
    """A sentence for each of the leading terms, with its interval and its test."""
    mean, lower, upper, p = map(found.by_term, ("mean", "lower", "upper", "p_varies"))
    detected, said = differing(found), list[str]()
    known = [j for j in leading(found) if np.isfinite(mean[j])]
    worthy = [j for j in known if p[j] < 1 - found.confidence or j in found.slopes] or known
    among, alike = f"between the {noun(found)}", ""
    for j in worthy[:_MOST_SENTENCES]:
        value, low, high = rounded(*as_read(found, j, np.array([mean[j], lower[j], upper[j]])))
        value = f"{found.ratio_name} {value}" if found.ratio_name and j in found.slopes else value
        interval = f" ({level(found)} interval {low} to {high})" * bool(low and high)
        if p[j] < 1 - found.confidence:
            verb = "differs" if detected[j] else "may differ"
            text = f"{verb} {among} (p {_p(p[j], '= ')}): {value} on average{interval}"
            text += f", and {span}" if (span := _range(found, j)) else ""
        elif np.isfinite(p[j]) and said and said[-1] == alike:
            said.append(alike := f"Nor does {_subject(found, j)}: {value}{interval}.")
            continue
        elif np.isfinite(p[j]):
            text = f"does not differ detectably {among}: {value}{interval}"
            alike = f"{_subject(found, j)} {text}."
        else:
            text = f"is {value} on average{interval}"
        said.append(f"{_subject(found, j)} {text}.")
    said = [text[0].upper() + text[1:] for text in said]
    return [
        text.replace("odds differs", "odds differ").replace("odds does", "odds do") for text in said
    ]


def _described(found: Findings, j: int) -> str:
    """Without intervals there is nothing to test, so this only says what the estimates are."""
    subject, ratio = _subject(found, j), found.ratio_name if j in found.slopes else None
    if span := _range(found, j):
        return f"The estimates of {subject} run {span}{f' ({ratio}s)' * bool(ratio)}."
    (value,) = rounded(*as_read(found, j, found.coefficients[:1, j]))
    return f"The estimate of {subject} is {value}{f' ({ratio})' * bool(ratio)}."


def _range(found: Findings, j: int) -> str:
    """Empty if all devices have the same value."""
    values = found.coefficients[:, j]
    values = np.where(found.regular, values, np.median(values[found.regular]))
    ends = [int(values.argmin()), int(values.argmax())]
    if np.ptp(values) <= 1e-9 * np.abs(values).max():
        return ""
    low, high = rounded(*as_read(found, j, values[ends]))
    at = [f" in {found.name(u)}" * int((values == values[u]).sum() == 1) for u in ends]
    if found.name(ends[0]).isdecimal():
        at = [place.replace(" in ", f" in {noun(found, 1)} ") for place in at]
    return f"from {low}{at[0]} to {high}{at[1]}"


def term_table(found: Findings, most: int) -> tuple[list[str], list[list[str]]]:
    """The head and the rows, as text, for the `most` terms that have most to say."""
    tested = np.isfinite(found.by_term("mean")).any()
    ratio = ratio_of(found, len(found.columns) - 1)
    if tested:
        head = ["mean", f"{level(found)} interval"]
        values = np.array([found.by_term(name) for name in ("mean", "lower", "upper")])
    else:
        head = ["mean", f"range over {noun(found)}"]
        values = np.array([f(found.coefficients, axis=0) for f in (np.mean, np.min, np.max)])
    spread, p, rows = found.by_term("spread"), found.by_term("p_varies"), []
    for j in sorted(leading(found)[:most]):
        row = [short(found.columns[j], 28), *_with_span(values[:, j])]
        if ratio:
            row += _with_span(as_read(found, j, values[:, j])) if ratio_of(found, j) else ["", ""]
        if tested:
            row += [*rounded(spread[j], digits=2), _p(p[j])]
        rows.append(row)
    head += [ratio, head[1]] if ratio else []
    head = ["term", *head, *["spread", "p of no spread"] * bool(tested)]
    filled = [k for k in range(len(head)) if any(row[k] for row in rows)]
    return [head[k] for k in filled], [[row[k] for k in filled] for row in rows]


def _with_span(values: Floats) -> list[str]:
    value, low, high = rounded(*values)
    return [value, f"{low} to {high}" if low != high else ""]


def fusion_in_words(settings: dict[str, Any]) -> str:
    """What draws the devices together."""
    lam = f"λ = {settings['lam']:.4g}"
    match settings.get("structure"):
        case "independent":
            return "shrinkage toward the average device"
        case "smooth":
            return f"shrinkage toward the neighbours ({lam}) and the average device"
        case "alike" | "clusters":
            return f"{settings['penalty']} fusion into clusters, with {lam}"
    return f"{settings['penalty']} fusion with {lam}"


def level(found: Findings) -> str:
    return f"{100 * found.confidence:g}%"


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


def _p(p: float, equals: str = "") -> str:
    return "" if math.isnan(p) else "< 0.001" if p < 0.001 else f"{equals}{p:.{2 + (p < 0.1)}f}"
