"""A fit as plain text: the finding, its tables, and an account of the run."""

import re
import textwrap
from collections.abc import Sequence

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.errors import counted, some
from fedadmm.report.findings import Findings, largest_first, rows_of, short
from fedadmm.report.wording import finding, has_baselines, levels_lead, p_value, rounded

Lines = list[list[str]]
"""A table as text, with its head first."""
_MOST_LEVELS = 10
_METHODS = {
    "local": "local: each {one} alone",
    "global": "global: one model for all rows",
    "weighted": "weighted M-estimator",
    "knn": "FedKNN with m = {neighbors:,}",
}
_STRUCTURES = {
    None: "{penalty} fusion with λ = {lam:.4g}",
    "independent": "shrinkage toward the average {one}",
    "smooth": "shrinkage toward the neighbours (λ = {lam:.4g}) and the average {one}",
}
_CLUSTERED = "{penalty} fusion into clusters, with λ = {lam:.4g}"


def summary(found: Findings, most_terms: int = 15) -> str:
    title, *sentences = finding(found)
    parts = ["\n".join(wrapped("", text) for text in [f"{title}.", *sentences])]
    if levels_lead(found) and found.levels.p < found.alpha:
        parts.append(aligned(level_table(found, _MOST_LEVELS)))
    if not found.is_network and found.leading:
        parts.append(aligned(term_table(found, most_terms)))
        if (more := len(found.leading) - most_terms) > 0:
            whole = "terms" if found.has("terms") else "coefficients"
            parts[-1] += f"\nand {more:,} more, in the table {whole!r}"
    if found.has("joint_tests"):
        parts.append(aligned(joint_table(found, most_terms)))
    return "\n\n".join([*parts, account(found)])


def term_table(found: Findings, most: int) -> Lines:
    """The `most` terms that have most to say."""
    ratio, shown = found.terms[-1].ratio, set(found.leading[:most])
    span = found.interval if found.has("terms") else f"range over {found.many}"
    lines = [["term", "mean", span, ratio or "", span, "p", "spread", "p of no spread"]]
    for term in (term for term in found.terms if term in shown):
        plain = np.array([of(term.coefficients) for of in (np.mean, np.min, np.max)])
        values = term.with_ends("mean") if found.has("terms") else plain
        ratios = _with_span(term.read(values)) if term.ratio else ["", ""]
        p = p_value(term["p_value"]) if term.is_slope else ""
        spread = [*rounded(term["spread"], digits=2), p_value(term.p)]
        lines.append([short(term.name, 28), *_with_span(values), *ratios, p, *spread])
    return _filled(lines)


def joint_table(found: Findings, most: int) -> Lines:
    tests = rows_of(found["joint_tests"])[:most]
    rows = ([short(one["term"], 40), f"{one['df']:g}", p_value(one["p_value"])] for one in tests)
    return [["joint test", "df", "p"], *rows]


def level_table(found: Findings, most: int) -> Lines:
    """The devices from the highest level down; of more than `most`, only both ends."""
    table, ratio = found["levels"], found.levels.ratio
    levels = found.levels.read([table[name] for name in ("level", "lower", "upper")])
    gap = float(np.nanmedian(np.ptp(levels, axis=0))) / 2

    def line(u: int) -> list[str]:
        outcomes = table["observed"][u], table["expected"][u]
        seen, expected = rounded(*outcomes, gap=1 if ratio else gap)
        chance = f"{table['p_above'][u]:.0%}"
        chance = {"100%": "> 99%", "0%": "< 1%"}.get(chance, chance)
        seen = re.sub(r"\.0+$", "", seen) if ratio else seen  # a count
        return [found.name(u), seen, expected, *_with_span(levels[:, u], gap), chance]

    order = np.argsort(-found.levels.values, kind="stable")[: found.regular.sum()]
    head = [found.one, "observed", "expected", ratio or "level", found.interval]
    lines = [[*head, "chance above average"], *map(line, order[:most])]
    if len(order) > most:
        lines[1 + most // 2 :] = [["…"] + [""] * 5, *map(line, order[-(most // 2) :])]
    return _filled(lines)


def _with_span(values: Floats, gap: float = 0.0) -> list[str]:
    value, low, high = rounded(*values, gap=gap)
    return [value, f"{low} to {high}" if low != high else ""]


def _filled(lines: Lines) -> Lines:
    """Without the columns that have only a head."""
    columns = (column for column in zip(*lines, strict=True) if any(column[1:]))
    return list(map(list, zip(*columns, strict=True)))


def aligned(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    padded = ([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines)
    return "\n".join("  ".join(cells).rstrip() for cells in padded)


def account(found: Findings) -> str:
    return "\n".join(wrapped(f"{name:<11}", text) for name, text in facts(found).items())


def facts(found: Findings) -> dict[str, str]:
    """What was fitted to what, and how it went, for the terminal and for the page."""
    record, column = found.record, "mean" if found.model and found.model.vector_target else None
    counts = [counted(record[f"{what}s"], what) for what in ("edge", "row")]
    counts.append(counted(len(record["scaling"]["spread"]), column or "predictor"))
    data = ", ".join([found.counted(record["devices"]), *counts])
    lines = {"data": data, "model": _model(found), "method": _method(found)}
    if selection := record.get("edge_selection"):
        lines["edges"] = f"{selection['kept']:,} kept, {selection['dropped']:,} dropped"
    if privacy := record.get("privacy"):
        lines["privacy"] = f"ε = {privacy['epsilon']:g} and δ = {privacy['delta']:g} for one row"
    lines["result"] = _result(found)
    if record["objective"] is not None:
        lines["objective"] = f"{record['objective']:.10g}"
    if "excess_objective" in record:
        lines["objective"] += f", {record['excess_objective']:.2g} above the exact pooled fit"
    if record["method"] == "fusion" and found.settings["penalty"] != "squared" and not privacy:
        lines["clusters"] = _clusters(found)
    if measures := record.get("heterogeneity"):
        symbols = {"gamma": "Γ", "r": "R", "beta": "β", "constant": "C"}
        shown = (f"{symbols[k]} = {np.inf if v is None else v:.3g}" for k, v in measures.items())
        lines["local fits"] = ", ".join(shown)
    if record["ranks"] > 1:
        lines["traffic"] = f"{record['bytes_sent'] / 1e3:,.1f} kB between {record['ranks']} ranks"
    return lines


def _model(found: Findings) -> str:
    settings, parts = found.settings, [found.record["model"]]
    for name in (*(found.model.settings if found.model else ()), "ridge", "l1", "pull"):
        if isinstance(value := settings.get(name), int | float) and value:
            parts.append(f"{name.replace('_', ' ')} {value:.4g}")
    if settings["weighting"] == "sample" and settings["method"] not in ("local", "weighted"):
        parts.append(f"{found.many} weighted by their rows")
    return ", ".join(parts)


def _method(found: Findings) -> str:
    settings = found.settings
    match settings["method"]:
        case "fusion":
            text = _STRUCTURES.get(settings.get("structure"), _CLUSTERED)
            text = text.format(one=found.one, **settings)
            if settings["intercept"] in ("smooth", "free"):
                text += f", {settings['intercept']} intercepts"
            pulled = settings.get("mixed_pull")  # only a stored run can have one
            return text + ", on top of the mixed model" * bool(pulled)
        case "mixed":
            kinds = sorted({"slopes" if term.is_slope else "intercepts" for term in found.terms})
            given = {kind: settings[f"shrink_{kind}"] for kind in kinds}
            shrunk = [f"{kind} by {value:.4g}" for kind, value in given.items() if value != "auto"]
            return "mixed model" + f", shrinking {' and '.join(shrunk)}" * bool(shrunk)
        case "fedavg":
            return f"FedAvg with {counted(settings['local_steps'], 'local step')} a round"
        case "knn" if settings["neighbors"] == "lepski":
            counts = found["devices"]["neighbors"]
            return f"FedKNN with m by Lepski's method: {counts.min():,g} to {counts.max():,g}"
    return _METHODS[settings["method"]].format(one=found.one, **settings)


def _result(found: Findings) -> str:
    record, method, exchange = found.record, found.record["method"], found.record.get("exchange")
    unit = "round" if method in ("fusion", "fedavg") or found.is_network else "Newton round"
    rounds = counted(record["rounds"], unit)
    rounds += f" of the {found.settings['solver']} solver" if method == "fusion" else ""
    text = {
        "converged": "converged" + f" in {rounds}" * bool(record["rounds"]),
        "stopped": f"ended by the callback after {rounds}",
        "exchange_needed": f"PROVISIONAL after exchange {exchange}; another is needed",
    }.get(record["status"], f"ran {rounds}")
    if found.stopped_short:
        text = "NOT converged" + f" after {rounds}" * bool(record["rounds"])
    return f"{text} ({record['seconds']:.2f} s{', tuning included' * ('tuning' in record)})"


def _clusters(found: Findings) -> str:
    sizes, joint = np.bincount(found.clusters), largest_first(found.clusters)
    text = f"{len(sizes):,}" + " (approximate)" * bool(found.record.get("clusters_approximate"))
    if len(sizes) == 1:
        what = "their slopes" if has_baselines(found) else "one model"
        return f"{text}: all {found.many} share {what}"
    if not len(joint):
        return f"{text}: no two {found.many} have exactly equal coefficients"
    shown = [f"{{{some(found['devices']['device'][found.clusters == k], 6)}}}" for k in joint[:4]]
    shown += [counted(len(joint) - 4, "smaller group")] * (len(joint) > 4)
    shown += [f"{found.counted(len(sizes) - len(joint))} alone"] * (len(sizes) > len(joint))
    return f"{text}: {'; '.join(shown)}"


def wrapped(head: str, text: str) -> str:
    if "\n" in text:  # laid out already, as a command to copy is
        return head + text
    lines = textwrap.wrap(text, 100 - len(head), break_long_words=False, break_on_hyphens=False)
    return head + f"\n{' ' * len(head)}".join(lines)
