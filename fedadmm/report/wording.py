"""What a fit found, in plain words and as a table, for the summary and the report alike."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.errors import counted, some
from fedadmm.model.catalog import MODELS
from fedadmm.report.findings import Findings
from fedadmm.report.style import short

_MOST_SENTENCES = 3
_NO_NOUNS = {"id", "name", "code", "no", "nr", "num", "number", "key", "geoid"}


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
    title, tested = _title(found), found.has("terms")
    sentences = _tested(found) if tested else _described(found)
    if clustered := clustered_terms(found):
        sentences = _by_term(found, clustered) + sentences * bool(found.effect)
    if tested and len(found.effect) == 1:
        (j,) = found.effect
        if found.settings.get("structure") not in (None, "alike", "independent"):
            sentences.append(f"{title}.")
        title = f"{_measure(found, j)} {_is(found, j)} {_figures(found, j, 'mean', '')}"
    title = f"Not converged: {title}" if found.stopped_short else title
    title = f"Provisional: {title}" if found.record["status"] == "exchange_needed" else title
    if blank := found.record.get("unidentified"):
        at = 0 if "effect" in found.record and not found.effect else len(sentences)
        sentences.insert(at, f"Nothing can be estimated for {some(map(short, blank), 8)}.")
    if odd := found.record.get("left_out"):
        verb = "is unlike the rest, and was" if len(odd) == 1 else "are unlike the rest, and were"
        sentences.append(f"{noun(found, len(odd))} {some(map(short, odd))} {verb} fitted alone.")
    title, *sentences = (text[0].upper() + text[1:] for text in (title, *sentences))
    return Finding(title, sentences)


def noun(found: Findings, count: int = 2) -> str:
    """What the user calls a device: the last word in the name of its column, if that is one."""
    column = found.settings.get("device") or found.record.get("schema", {}).get("device") or ""
    words = [
        word.lower() for word in re.findall(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])", str(column))
    ]
    word = next((word for word in reversed(words) if word not in _NO_NOUNS), "")
    if not (2 < len(word) < 20 and re.search("[aeiou]", word)) or re.search("[^s]s$", word):
        word = "device"
    if count == 1:
        return word
    return re.sub("(?<=[^aeiou])y$", "ie", word) + "e" * word.endswith(("s", "x", "ch", "sh")) + "s"


def own_words(found: Findings, text: str) -> str:
    """A fixed text, with the user's word for a device."""
    return re.sub(r"\bdevice(s?)\b", lambda word: noun(found, 1 + len(word[1])), text)


def differing(found: Findings) -> Flags:
    """The terms that differ between devices, by Holm's procedure over all that were tested."""
    p = found.by_term("p_varies")
    order = np.argsort(p)[: int(np.isfinite(p).sum())]
    adjusted = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1))
    return np.isin(np.arange(len(p)), order[adjusted < 1 - found.confidence])


def levels_p(found: Findings) -> float:
    """The p-value of equal levels. Where the fit made no test, it is Bonferroni's bound."""
    if not found.has("levels"):
        return math.nan
    if _tests_intercept(found):
        return float(found.by_term("p_varies")[0])
    above = np.nan_to_num(found.by_level("p_above"), nan=0.5)
    bound = min(2 * len(above) * np.minimum(above, 1 - above).min(), 1)
    return float(found.record.get("levels_p_value", bound))


def _tests_intercept(found: Findings) -> bool:
    return found.has_intercept and bool(found.known[0])


def levels_differ(found: Findings) -> bool:
    return levels_p(found) < 1 - found.confidence


def levels_lead(found: Findings) -> bool:
    """Whether the finding is one about the devices' levels, and not about an effect."""
    of_effects = found.effect or (differing(found) & found.is_slope).any()
    return (
        found.has("levels") and not of_effects and (levels_differ(found) or not found.slopes.size)
    )


def term_of_interest(found: Findings) -> int:
    """The column to draw if only one is: a slope, unless only an intercept differs."""
    ranked, varies = found.by_variation, np.ptp(found.coefficients, axis=0) > 0
    keys = np.array([found.is_slope, varies, differing(found), found.known])
    return found.effect[0] if found.effect else int(ranked[np.lexsort(~keys[:, ranked])[0]])


def terms_that_differ(found: Findings) -> list[int]:
    """Those worth a picture by device: of interest, found to differ, or else the most telling."""
    varies = _varies(found)
    detected, pictured = differing(found), found.is_slope | (not found.has("levels"))
    columns = [j for j in leading(found) if detected[j]] or [term_of_interest(found)]
    return list(dict.fromkeys(found.effect + [j for j in columns if varies[j] and pictured[j]]))


def _varies(found: Findings) -> Flags:
    values = found.coefficients[found.regular]
    return np.asarray(np.ptp(values, axis=0) > 1e-6 * np.abs(values).max(axis=0))


def _title(found: Findings) -> str:
    apart, total = int(found.among("left_out").sum()), len(found.clusters)
    count, clusters = total - apart, max(len(found.sizes) - apart, 1)
    devices, structure = f"{count:,} {noun(found)}", found.settings.get("structure")
    devices = f"{count:,} of the {total:,} {noun(found)}" if apart else devices
    if count == 1:
        return f"one {noun(found, 1)} with its own model"
    if "privacy" in found.record:  # noise makes all estimates differ
        return f"private estimates for {devices}, with noise added"
    if clustered := clustered_terms(found):
        terms = some([short(found.columns[j]) for j in clustered], 4)
        return f"{devices} form clusters for single coefficients: {terms}"
    unclustered = structure in ("independent", "smooth") or clusters >= count
    if found.has("terms") and (
        unclustered if clusters > 1 else not (apart or differing(found).any())
    ):
        return f"the {found.regular.sum():,} {noun(found)} {_difference(found)}"
    if clusters == 1:
        who = devices if apart else f"all {devices}" if count > 2 else f"both {noun(found)}"
        return f"{who} share {_shared(found)}"
    if clusters >= count:
        return f"the {devices} differ most in {_subject(found, int(found.by_variation[0]))}"
    about = "about " * bool(found.record.get("clusters_approximate"))
    own = found.settings.get("intercept") in ("free", "smooth")
    own |= found.has("levels") and not found.has_intercept
    return f"{devices} form {about}{clusters:,} clusters{' in their slopes' * own}"


def _shared(found: Findings) -> str:
    """What the devices of a single cluster have in common."""
    own = ["the intercept"] * (found.settings.get("intercept") in ("free", "smooth"))
    own += map(short, found.settings.get("free_columns") or ())
    if own and np.ptp(found.coefficients[~found.among("left_out")], axis=0).any():
        return f"one model, apart from {some(own)}"
    # The tests count an outlier, which does not share the model.
    if (detected := differing(found)).any() and not found.record.get("outliers"):
        first = next(j for j in leading(found) if detected[j])
        return f"one model, though they differ in {_subject(found, first)}"
    return "one model" + ", apart from their baselines" * bool(found.model and found.model.censored)


def _difference(found: Findings) -> str:
    """In what the devices differ, where they do not form clusters."""
    detected, p = differing(found), np.nan_to_num(found.by_term("p_varies"), nan=1)
    named = [_subject(found, j) for j in found.by_variation.tolist() if detected[j]]
    named += ["their level"] * (levels_differ(found) and not _tests_intercept(found))
    if named:
        named = named if len(named) <= 2 else [named[0], f"{len(named) - 1} other coefficients"]
        along = ", with neighbours alike" * (found.settings.get("structure") == "smooth")
        return f"differ in {' and '.join(named)}{along}"
    if _chance_of_alike(found) < 1 - found.confidence and len(found.sizes) > 1:
        return "differ, though not clearly in any one coefficient"
    if p.min() < 1 - found.confidence:
        return f"may differ in {_subject(found, int(p.argmin()))}"
    untested = bool(found.model and found.model.censored and not found.has("levels"))
    return "do not differ detectably" + " in their coefficients" * untested


def _chance_of_alike(found: Findings) -> float:
    """NaN if that was not weighed."""
    if not found.by_evidence or "alike" not in (names := found["search"].text("structure")):
        return math.nan
    return float(found["search"].numbers("probability")[names.index("alike")])


def _subject(found: Findings, j: int, measure: str = "effect") -> str:
    name, model, of_class = found.columns[j], found.model, ""
    if model and model.multiclass:  # the columns are CLASS:TERM
        label, _, name = name.partition(":")
        of_class = f" for class {short(label)}"
    if not found.is_slope[j]:
        level = "their level" if measure == "effect" else "the level"
        return (f"the {ratio}" if (ratio := ratio_of(found, j)) else level) + of_class
    if model and model.vector_target:
        return f"the mean of {short(name, 40)}"
    is_effect = found.record["model"] in MODELS or (model and model.linear_predictor)
    return f"the {measure + ' of' if is_effect else 'parameter'} {short(name, 40)}{of_class}"


def _measure(found: Findings, j: int) -> str:
    """The subject of a sentence that gives a column's value."""
    return _subject(found, j, found.ratio_name or ("effect" if found.is_slope[j] else "level"))


def _is(found: Findings, j: int) -> str:
    return "are" if ratio_of(found, j) == "odds" else "is"


def ratio_of(found: Findings, j: int) -> str | None:
    """What e^coefficient is called for this column, if it has a name."""
    if found.ratio_name and not len(found.slopes):  # an intercept alone is a log rate, or log odds
        return found.ratio_name.removesuffix(" ratio")
    return found.ratio_name if j in found.slopes else None


def label_of(found: Findings, j: int) -> str:
    """For an axis that shows the column `as_read`."""
    name = short(found.columns[j])
    if found.is_slope[j]:
        return f"{ratio_of(found, j) or 'coefficient'} of {name}"
    return ratio_of(found, j) or name + " at the predictors' centre" * bool(found.slopes.size)


def level_label(found: Findings) -> str:
    """For an axis that shows the levels `as_compared`."""
    measure = f"{found.ratio_name} against" if found.ratio_name else "difference from"
    return f"{measure} the average {noun(found, 1)}"


def as_compared(found: Findings, levels: Floats) -> Floats:
    return np.exp(np.minimum(levels, 700)) if found.ratio_name else levels


def as_read(found: Findings, j: int, values: Floats) -> Floats:
    """Coefficients of a column as people read them: as ratios, where that applies."""
    with np.errstate(over="ignore"):
        return np.exp(values) if ratio_of(found, j) else values


def leading(found: Findings) -> list[int]:
    """The known columns: those of interest, those that differ, and then the clearest slopes."""
    with np.errstate(all="ignore"):
        z = np.nan_to_num(np.abs(found.by_term("mean") / found.by_term("std_error")))
    rank = np.argsort(found.by_variation)
    detected, suspected = differing(found), found.by_term("p_varies") < 1 - found.confidence
    order = np.lexsort((rank, -z * ~detected, ~found.is_slope, ~suspected, ~detected))
    return list(dict.fromkeys(found.effect + order[found.known[order]].tolist()))


def _tested(found: Findings) -> list[str]:
    """The leading terms, each with its value first and its variation second, and the levels."""
    suspected = found.by_term("p_varies") < 1 - found.confidence
    told = suspected & (found.is_slope | (not found.has("levels")))
    told[found.effect or (found.slopes if found.slopes.size else slice(None))] = True
    worthy = [j for j in leading(found) if told[j]]
    said = [text for j in worthy[:_MOST_SENTENCES] for text in _of_term(found, j)]
    levels = [_of_levels(found)] if np.isfinite(levels_p(found)) else []
    return levels + said if levels_lead(found) and found.slopes.size else said + levels


def _of_term(found: Findings, j: int) -> list[str]:
    p, measure = found.by_term("p_varies")[j], _measure(found, j)
    one, many = noun(found, 1), noun(found)
    varies = f"{_verdict(found, p, differing(found)[j])} between the {many}"
    if p < 1 - found.confidence:
        span = _range(found, as_read(found, j, found.comparable[:, j]), _ranks(found, j))
        varies += f" (p {_p(p, '= ')}){', ' * bool(span)}{span}"
    if found.slopes.size and not found.is_slope[j]:  # its value is that at predictors of 0
        return [f"{measure} {varies}."]
    tested = np.isfinite(p) and (found.is_slope[j] or not found.has("levels"))
    test = "p_value" * bool(found.is_slope[j])
    average = " on average" * bool(np.isfinite(p) or _varies(found)[j])
    said = f"{measure} {_is(found, j)} {_figures(found, j, 'mean', test, average)}."
    if found.effect == [j]:  # the title has the figures
        test = f"p {_p(found.by_term(test)[j], '= ')}" if test else ""
        varies = varies.replace(f"the {many}", "them", 1)
        said = f"that is the average over the {many}" if average else f"it is one for all {many}"
        said += f" ({test})." if test else "."
    texts = [said + f" It {varies}." * bool(tested)]
    if j in found.effect and np.isfinite(found.by_term("spread")[j]):
        spread, low, high = rounded(*_row(found, j, "spread", "spread_lower", "spread_upper"))
        scale = f" in the log {ratio}" if (ratio := ratio_of(found, j)) else ""
        new = rounded(*as_read(found, j, _row(found, j, "new_lower", "new_upper")))
        texts.append(
            f"the spread between {many} is {spread} ({low} to {high}){scale}. At a new {one}, "
            f"{measure} may be from {new[0]} to {new[1]}."
        )
    if j in found.effect and np.isfinite(found.by_term("common")[j]):
        common = _figures(found, j, "common", "common_p_value")
        texts.append(f"taken as common to these {many}, it is {common}.")
    return texts


def clustered_terms(found: Findings) -> list[int]:
    """Under `by-term`, the slopes that have clusters; or, if none has, the intercepts."""
    if found.settings.get("structure") != "by-term" or not found.has("intervals", "cluster"):
        return []
    clustered = [j for j in leading(found) if 1 < _count(found, j) < found.regular.sum()]
    return [j for j in clustered if found.is_slope[j]] or clustered


def _count(found: Findings, j: int) -> int:
    return len(np.unique(found.term_clusters[found.regular, j]))


def _by_term(found: Findings, clustered: list[int]) -> list[str]:
    """The value in each large cluster of the leading terms, and then what the other slopes do."""
    said, cells = [], np.array([found.coefficients, *found.intervals])
    for j in clustered[:_MOST_SENTENCES]:
        labels, parts = found.term_clusters[:, j], []
        for label in np.argsort(-np.bincount(labels[found.regular]))[: _count(found, j)][:4]:
            members = np.flatnonzero(labels == label)
            value, low, high = rounded(*as_read(found, j, np.median(cells[:, members, j], axis=1)))
            who = f"{len(members):,} {noun(found, len(members))}"
            names = some([found.name(u) for u in members[:6]], 6) + ", …" * (len(members) > 6)
            parts.append(f"{value} ({low} to {high}) in {who} ({names})")
        more = _count(found, j) - len(parts)
        parts += [f"otherwise in {counted(more, 'smaller cluster')}"] * (more > 0)
        said.append(f"{_measure(found, j)} {_is(found, j)} {'; '.join(parts)}.")
    others = [j for j in leading(found) if found.is_slope[j] and j not in clustered]
    for alike, words in (
        (True, "alike everywhere"),
        (False, f"different in each {noun(found, 1)}"),
    ):
        if terms := [short(found.columns[j]) for j in others if (_count(found, j) == 1) == alike]:
            said.append(f"the effect of {some(terms, 8)} is {words}.")
    return said


def _verdict(found: Findings, p: float, detected: bool) -> str:
    suspected = p < 1 - found.confidence
    return "differs" if detected else "may differ" if suspected else "does not differ detectably"


def _row(found: Findings, j: int, *names: str) -> Floats:
    return np.array([found.by_term(name)[j] for name in names])


def with_ends(found: Findings, j: int, name: str) -> Floats:
    """From terms.csv, the "mean" or the "common" effect with the ends of its interval."""
    prefix = "" if name == "mean" else f"{name}_"
    return _row(found, j, name, f"{prefix}lower", f"{prefix}upper")


def _figures(found: Findings, j: int, name: str, test: str, words: str = "") -> str:
    value, low, high = rounded(*as_read(found, j, with_ends(found, j, name)))
    p = _p(found.by_term(test)[j], "= ")
    return f"{value}{words} ({level(found)} interval {low} to {high}{', p ' * bool(p)}{p})"


def _of_levels(found: Findings) -> str:
    p, many = levels_p(found), noun(found)
    detected = differing(found)[0] if _tests_intercept(found) else levels_differ(found)
    text = f"the level {_verdict(found, p, detected)} between the {many}"
    if not levels_differ(found):
        return f"{text}."
    span = _range(found, as_compared(found, found.by_level("level")))
    above, below = (
        int((sign * found.by_level(end)[found.regular] > 0).sum())
        for sign, end in ((1, "lower"), (-1, "upper"))
    )
    adjusted = "For the same predictors, the" if found.slopes.size else "The"
    return (
        f"{text} (p {_p(p, '= ')}). {adjusted} {level_label(found)} runs {span or 'near 0'}. "
        f"By their intervals, {above or 'none'} {'is' if above < 2 else 'are'} above average and "
        f"{below or 'none'} below."
    )


def _described(found: Findings) -> list[str]:
    """Without intervals there is nothing to test, so this only says what the estimates are."""
    said = []
    for j in dict.fromkeys([*found.effect, int(found.by_variation[0]), term_of_interest(found)]):
        subject, values = _measure(found, j), as_read(found, j, found.comparable[:, j])
        span, (value,) = _range(found, values, _ranks(found, j)), rounded(values[found.regular][0])
        subject += " at the predictors' means" * bool(found.slopes.size and not found.is_slope[j])
        if span:
            said.append(f"the estimates of {subject} run {span}.")
        elif _ranks(found, j):
            said.append(f"the estimate of {subject} is {value}.")
    return said[:_MOST_SENTENCES]


def _ranks(found: Findings, j: int) -> bool:
    """Whether a column may rank devices. An intercept at predictors of 0 may not."""
    return bool(
        found.is_slope[j] or not found.slopes.size or any(found.record["scaling"]["centre"])
    )


def _range(found: Findings, values: Floats, ranks: bool = True) -> str:
    """Empty if all devices have the same value."""
    values = np.where(found.regular, values, np.nan)
    ends = [int(np.nanargmin(values)), int(np.nanargmax(values))]
    if not ranks or np.ptp(values[ends]) <= 1e-9 * np.abs(values[ends]).max():
        return ""
    low, high = rounded(*values[ends])
    at = [f" in {found.name(u)}" * int((values == values[u]).sum() == 1) for u in ends]
    if found.name(ends[0]).isdecimal():
        at = [place.replace(" in ", f" in {noun(found, 1)} ") for place in at]
    return f"from {low}{at[0]} to {high}{at[1]}"


def term_table(found: Findings, most: int) -> tuple[list[str], list[list[str]]]:
    """The head and the rows, as text, for the `most` terms that have most to say."""
    ratio = ratio_of(found, len(found.columns) - 1)
    if found.has("terms"):
        head = ["mean", f"{level(found)} interval"]
        values = np.array([found.by_term(name) for name in ("mean", "lower", "upper")])
    else:
        head = ["mean", f"range over {noun(found)}"]
        values = np.array([f(found.coefficients, axis=0) for f in (np.mean, np.min, np.max)])
    spread, varies, rows = found.by_term("spread"), found.by_term("p_varies"), []
    p = np.where(found.is_slope, found.by_term("p_value"), np.nan)
    for j in sorted(leading(found)[:most]):
        row = [short(found.columns[j], 28), *_with_span(values[:, j])]
        if ratio:
            row += _with_span(as_read(found, j, values[:, j])) if ratio_of(found, j) else ["", ""]
        rows.append([*row, _p(p[j]), *rounded(spread[j], digits=2), _p(varies[j])])
    head = ["term", *head, *([ratio, head[1]] if ratio else []), "p", "spread", "p of no spread"]
    return _filled(head, rows)


def joint_table(found: Findings, most: int) -> tuple[list[str], list[list[str]]]:
    tests = found["joint_tests"]
    each = zip(tests.text("term"), tests.numbers("df"), tests.numbers("p_value"), strict=True)
    return ["joint test", "df", "p"], [[short(t, 40), f"{df:g}", _p(p)] for t, df, p in each][:most]


def level_table(found: Findings, most: int) -> tuple[list[str], list[list[str]]]:
    """The devices from the highest level down; of more than `most`, only both ends."""
    levels = np.array([found.by_level(name) for name in ("level", "lower", "upper")])
    order = np.argsort(-levels[0], kind="stable")
    order = order[found.regular[order]].tolist()
    cut = len(order) > most
    order = order[: most // 2] + order[-(most // 2) :] if cut else order
    counts = np.array([found.by_level("observed"), found.by_level("expected")])
    above, rows = found.by_level("p_above"), []
    gap = float(np.nanmedian(np.ptp(as_compared(found, levels), axis=0))) / 2
    for u in order:
        row = [found.name(u), *rounded(*counts[:, u], gap=1.0 if found.ratio_name else gap)]
        row[1] = re.sub(r"\.0+$", "", row[1]) if found.ratio_name else row[1]
        row += _with_span(as_compared(found, levels[:, u]), gap)
        chance = f"{above[u]:.0%}"
        rows.append([*row, {"100%": "> 99%", "0%": "< 1%"}.get(chance, chance)])
    rows[most // 2 : most // 2] = [["…"] + [""] * 5] * cut
    head = [noun(found, 1), "observed", "expected", found.ratio_name or "level"]
    return _filled([*head, f"{level(found)} interval", "chance above average"], rows)


def _filled(head: list[str], rows: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    """Without the columns that are empty."""
    filled = [k for k in range(len(head)) if any(row[k] for row in rows)]
    return [head[k] for k in filled], [[row[k] for k in filled] for row in rows]


def _with_span(values: Floats, gap: float = 0.0) -> list[str]:
    value, low, high = rounded(*values, gap=gap)
    return [value, f"{low} to {high}" if low != high else ""]


def fusion_in_words(settings: dict[str, Any]) -> str:
    """What draws the devices together."""
    lam = f"λ = {settings['lam']:.4g}"
    match settings.get("structure"):
        case "independent":
            return "shrinkage toward the average device"
        case "smooth":
            return f"shrinkage toward the neighbours ({lam}) and the average device"
        case "alike" | "clusters" | "by-term":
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
