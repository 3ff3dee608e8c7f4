"""A fit as plain text: the finding, a table of the terms, and an account of the run."""

import textwrap

import numpy as np

from fedadmm.errors import counted, some
from fedadmm.methods.result import Result
from fedadmm.model.estimate import Status
from fedadmm.options.fit import FitOptions
from fedadmm.report.findings import Findings
from fedadmm.report.wording import finding, fusion_in_words, term_table


def summary(result: Result, device: object = None, most_terms: int = 15) -> str:
    """`device` is the name of the column that held the devices, if one did."""
    found = Findings.in_memory(result, device)
    title, sentences = finding(found)
    opening = "\n".join(wrapped("", text) for text in [f"{title}.", *sentences])
    return "\n\n".join([opening, _table(found, most_terms), account(result)])


def _table(found: Findings, most: int) -> str:
    head, rows = term_table(found, most)
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    lines = [
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip()
        for line in (head, *rows)
    ]
    if more := len(found.columns) - len(rows):
        whole = "terms" if found.has("terms") else "coefficients"
        lines.append(f"and {more:,} more, in the table {whole!r}")
    return "\n".join(lines)


def account(result: Result) -> str:
    """What was fitted to what, and how it went."""
    estimate, details = result.estimate, result.estimate.details
    lines = {"data": _data(result), "model": _model(result), "method": _method(result)}
    if result.options.method == "knn":
        lines["nearest"] = _nearness(result.options)
    if selection := details.get("edge_selection"):
        lines["edges"] = f"{selection['kept']:,} kept, {selection['dropped']:,} dropped"
    lines["result"] = _verdict(result)
    if estimate.objective is not None:
        lines["objective"] = f"{estimate.objective:.10g}"
    if "excess_objective" in details:
        lines["objective"] += f", {details['excess_objective']:.2g} above the exact pooled fit"
    if result.options.method == "fusion" and result.settings()["penalty"] != "squared":
        lines["clusters"] = _clusters(result)
    if measures := details.get("heterogeneity"):
        symbols = {"gamma": "Γ", "r": "R", "beta": "β", "constant": "C"}
        shown = (f"{symbols[k]} = {np.inf if v is None else v:.3g}" for k, v in measures.items())
        lines["local fits"] = ", ".join(shown)
    if result.ranks > 1:
        lines["traffic"] = f"{_size(result.bytes_sent)} between {result.ranks} ranks"
    return "\n".join(wrapped(f"{name:<11}", text) for name, text in lines.items())


def _data(result: Result) -> str:
    graph, columns = result.graph, len(result.scaling.scale)
    parts = [counted(graph.size, "device")]
    if len(graph.edges) or result.options.method == "fusion":
        parts.append(counted(len(graph.edges), "edge"))
    parts.append(counted(int(result.sizes.sum()), "row"))
    return ", ".join(
        [*parts, counted(columns, "mean" if result.loss.vector_target else "predictor")]
    )


def _model(result: Result) -> str:
    settings = result.settings()
    own = (
        f"{name.replace('_', ' ')} {settings[name]:.4g}"
        for name in result.loss.settings
        if settings[name]
    )
    parts = [result.loss.name, *own]
    for name in ("ridge", "l1", "pull"):
        if isinstance(settings[name], float) and settings[name]:
            parts.append(f"{name} {settings[name]:.4g}")
    if settings["weighting"] == "sample" and settings["method"] not in ("local", "weighted"):
        parts.append("devices weighted by their rows")
    return ", ".join(parts)


def _method(result: Result) -> str:
    settings = result.settings()
    match settings["method"]:
        case "fusion":
            text = fusion_in_words(settings)
            if settings["intercept"] in ("smooth", "free"):
                text += f", {settings['intercept']} intercepts"
            pulled = result.estimate.chosen.get("mixed_pull")  # only a stored run can have one
            return text + ", on top of the mixed model" * bool(pulled)
        case "mixed":
            kinds = {"intercepts": result.scaling.intercept, "slopes": len(result.scaling.scale)}
            shrunk = (f"{k} by {settings[f'shrink_{k}']:.4g}" for k in kinds if kinds[k])
            return f"mixed model, shrinking {' and '.join(shrunk)}"
        case "fedavg":
            return f"FedAvg with {counted(settings['local_steps'], 'local step')} a round"
        case "knn":
            counts = np.asarray(result.estimate.device_columns["neighbors"])
            if settings["neighbors"] != "lepski":
                return f"FedKNN with m = {settings['neighbors']:,}"
            span = f"{counts.min():,} to {counts.max():,}, median {np.median(counts):g}"
            return f"FedKNN with m by Lepski's method: {span}"
        case "weighted":
            return "weighted M-estimator"
        case "local":
            return "local: each device alone"
    return "global: one model for all rows"


def _nearness(options: FitOptions) -> str:
    if options.coordinates is not None:
        return f"by the coordinates in {options.coordinates}"
    named = {"graph": "by distance on the graph", "estimated": "by distance between the local fits"}
    return named.get(options.ranking or "graph", f"as ranked in {options.ranking}")


def _verdict(result: Result) -> str:
    estimate, method = result.estimate, result.options.method
    rounds = counted(estimate.rounds, "round" if method in ("fusion", "fedavg") else "Newton round")
    if method == "fusion":
        rounds += f" of the {result.settings()['solver']} solver"
    if estimate.status == Status.CONVERGED:
        verdict = f"converged in {rounds}" if estimate.rounds else "converged"
    elif estimate.status == Status.STOPPED:
        verdict = f"ended by the callback after {rounds}"
    elif estimate.stopped_short:
        verdict = "NOT converged" + f" after {rounds}" * bool(estimate.rounds)
    elif estimate.status == Status.EXCHANGE_NEEDED:
        verdict = f"PROVISIONAL after exchange {estimate.details['exchange']}; another is needed"
    else:
        verdict = f"ran {rounds}"
    tuned = ", tuning included" * ("tuning" in estimate.details)
    return f"{verdict} ({result.seconds:.2f} s{tuned})"


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def _clusters(result: Result) -> str:
    labels = result.clusters()
    sizes = np.bincount(labels)
    text = f"{len(sizes):,}"
    if result.estimate.details.get("clusters_approximate"):
        text += " (approximate)"
    if len(sizes) == 1:
        return f"{text}: all devices share one model"
    if sizes.max() == 1:
        return f"{text}: no two devices have exactly equal coefficients"
    joint = [label for label in np.argsort(-sizes, kind="stable")[:4] if sizes[label] > 1]
    shown = [f"{{{some(result.graph.named(np.flatnonzero(labels == k)), 6)}}}" for k in joint]
    if more := int((sizes > 1).sum()) - len(joint):
        shown.append(counted(more, "smaller group"))
    if alone := int((sizes == 1).sum()):
        shown.append(f"{counted(alone, 'device')} alone")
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
