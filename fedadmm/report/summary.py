"""A fit as plain text: the finding, a table of the terms, and an account of the run."""

import textwrap

import numpy as np

from fedadmm.errors import counted, some
from fedadmm.model.estimate import Status
from fedadmm.report.findings import Findings
from fedadmm.report.wording import (
    finding,
    fusion_in_words,
    joint_table,
    level_table,
    levels_differ,
    levels_lead,
    noun,
    own_words,
    term_table,
)

_MOST_LEVELS = 10


def summary(found: Findings, most_terms: int = 15) -> str:
    title, sentences = finding(found)
    opening = "\n".join(wrapped("", text) for text in [f"{title}.", *sentences])
    if found.is_network:
        return f"{opening}\n\n{account(found)}"
    head, rows = term_table(found, most_terms)
    tables = [_table(head, rows)] if rows else []
    if more := int(found.known.sum()) - len(rows):
        whole = "terms" if found.has("terms") else "coefficients"
        tables[0] += f"\nand {more:,} more, in the table {whole!r}"
    if found.has("joint_tests"):
        tables.append(_table(*joint_table(found, most_terms)))
    if levels_lead(found) and levels_differ(found):
        tables.insert(0, _table(*level_table(found, _MOST_LEVELS)))
    return "\n\n".join([opening, *tables, account(found)])


def _table(head: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    return "\n".join(
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip()
        for line in (head, *rows)
    )


def account(found: Findings) -> str:
    return "\n".join(wrapped(f"{name:<11}", text) for name, text in facts(found).items())


def facts(found: Findings) -> dict[str, str]:
    """What was fitted to what, and how it went, for the terminal and for the page."""
    record, model = found.record, found.model
    counts = [f"{record['devices']:,} {noun(found, record['devices'])}"]
    counts += [counted(record[f"{what}s"], what) for what in ("edge", "row")]
    column = "mean" if model and model.vector_target else "predictor"
    lines = {
        "data": ", ".join([*counts, counted(len(record["scaling"]["spread"]), column)]),
        "model": own_words(found, _model(found)),
        "method": own_words(found, _method(found)),
    }
    if selection := record.get("edge_selection"):
        lines["edges"] = f"{selection['kept']:,} kept, {selection['dropped']:,} dropped"
    if privacy := record.get("privacy"):
        lines["privacy"] = f"ε = {privacy['epsilon']:g} and δ = {privacy['delta']:g} for one row"
    lines["result"] = _verdict(found)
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
        parts.append("devices weighted by their rows")
    return ", ".join(parts)


def _method(found: Findings) -> str:
    settings = found.settings
    match settings["method"]:
        case "fusion":
            text = fusion_in_words(settings)
            if settings["intercept"] in ("smooth", "free"):
                text += f", {settings['intercept']} intercepts"
            pulled = settings.get("mixed_pull")  # only a stored run can have one
            return text + ", on top of the mixed model" * bool(pulled)
        case "mixed":
            kinds = {"intercepts": found.has_intercept, "slopes": len(found.slopes)}
            given = {k: settings[f"shrink_{k}"] for k in kinds if kinds[k]}
            shrunk = [f"{k} by {value:.4g}" for k, value in given.items() if value != "auto"]
            return "mixed model" + f", shrinking {' and '.join(shrunk)}" * bool(shrunk)
        case "fedavg":
            return f"FedAvg with {counted(settings['local_steps'], 'local step')} a round"
        case "knn" if settings["neighbors"] == "lepski":
            counts = found["devices"].numbers("neighbors")
            return f"FedKNN with m by Lepski's method: {counts.min():,g} to {counts.max():,g}"
        case "knn":
            return f"FedKNN with m = {settings['neighbors']:,}"
        case "weighted":
            return "weighted M-estimator"
        case "local":
            return "local: each device alone"
    return "global: one model for all rows"


def _verdict(found: Findings) -> str:
    record, method = found.record, found.record["method"]
    unit = "round" if method in ("fusion", "fedavg") or found.is_network else "Newton round"
    rounds = counted(record["rounds"], unit)
    if method == "fusion":
        rounds += f" of the {found.settings['solver']} solver"
    if record["status"] == Status.CONVERGED:
        verdict = f"converged in {rounds}" if record["rounds"] else "converged"
    elif record["status"] == Status.STOPPED:
        verdict = f"ended by the callback after {rounds}"
    elif found.stopped_short:
        verdict = "NOT converged" + f" after {rounds}" * bool(record["rounds"])
    elif record["status"] == Status.EXCHANGE_NEEDED:
        verdict = f"PROVISIONAL after exchange {record['exchange']}; another is needed"
    else:
        verdict = f"ran {rounds}"
    return f"{verdict} ({record['seconds']:.2f} s{', tuning included' * ('tuning' in record)})"


def _clusters(found: Findings) -> str:
    sizes = found.sizes
    text = f"{len(sizes):,}" + " (approximate)" * bool(found.record.get("clusters_approximate"))
    if len(sizes) == 1:
        what = "their slopes" if found.has("levels") and not found.has_intercept else "one model"
        return f"{text}: all {noun(found)} share {what}"
    if sizes.max() == 1:
        return f"{text}: no two {noun(found)} have exactly equal coefficients"
    joint = [label for label in found.largest_first[:4] if sizes[label] > 1]
    shown = [f"{{{some(found.members(label), 6)}}}" for label in joint]
    if more := int((sizes > 1).sum()) - len(joint):
        shown.append(counted(more, "smaller group"))
    if alone := int((sizes == 1).sum()):
        shown.append(f"{alone:,} {noun(found, alone)} alone")
    return f"{text}: {'; '.join(shown)}"


def wrapped(head: str, text: str) -> str:
    if "\n" in text:  # laid out already, as a command to copy is
        return head + text
    return textwrap.fill(
        text,
        100,
        initial_indent=head,
        subsequent_indent=" " * len(head),
        break_long_words=False,
        break_on_hyphens=False,
    )
