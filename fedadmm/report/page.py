"""report.html, drawn from the run folder alone.

A verdict comes first, then sections, each left out where the run has nothing for it.
"""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from matplotlib.colors import to_hex

from fedadmm.errors import InputError, counted, some
from fedadmm.io.run_folder import RECORD, REPORT
from fedadmm.io.write import atomic
from fedadmm.report import comparison, figures, markup, network
from fedadmm.report.figures import Plot, by_cluster, device_colours, has_validation, picture
from fedadmm.report.findings import Findings
from fedadmm.report.markup import Html, shown, tag
from fedadmm.report.style import short, styled


def write_report(folder: str | os.PathLike[str]) -> list[str]:
    """Write `folder`/report.html, and return a warning for each section that could not be drawn.

    Such a section says so in its place, and the rest of the page stands.
    """
    found, name = Findings.of(folder), Path(folder).resolve().name
    head, sections = verdict, SECTIONS
    if found.record.get("kind") == "comparison":
        head, sections = comparison.verdict, comparison.SECTIONS
    try:
        body, failures = [head(found, name)], []
    except (KeyError, TypeError) as error:
        raise InputError(f"{Path(folder, RECORD)} is incomplete ({error}). Fit again.") from None
    with styled():
        for title, parts_of in (sections | {"This run": setting_parts}).items():
            parts: list[markup.Html] = []
            try:
                parts.extend(parts_of(found))
            except Exception as error:
                failures.append(f"The report's section {title!r} could not be drawn: {error}")
                parts.append(markup.tag("p", failures[-1], kind="failure"))
            if parts:
                body.append(markup.section(title, *parts))
    with atomic(Path(folder, REPORT)) as file:
        file.write(markup.document(f"{name} · fedadmm", *body))
    return failures


def verdict(found: Findings, name: str) -> Html:
    tone, outcome = _outcome(found)
    title, text = f"{outcome}: {_grouping(found)}", " ".join(_sentences(found))
    numbers = markup.tiles(_figures(found))
    return markup.header(f"fedadmm · {name}", title, [text], found.notes, numbers, tone=tone)


def _outcome(found: Findings) -> tuple[str, str]:
    """A tone and a word. The sgd solver and FedAvg have no tolerance that they could miss."""
    record = found.record
    if record["status"] == "converged":
        return "good", "Converged"
    if found.noisy or record["method"] == "fedavg":
        return "plain", f"Ran {counted(record['rounds'], 'round')}"
    return "bad", "Not converged"


def _grouping(found: Findings) -> str:
    devices, clusters = len(found.names), len(found.sizes)
    if devices == 1:
        return "one device with its own model"
    if clusters == 1:
        return f"all {devices:,} devices share one model"
    if clusters == devices:
        return f"each of {devices:,} devices has its own model"
    about = "about " * bool(found.record.get("clusters_approximate"))
    return f"{devices:,} devices form {about}{clusters:,} clusters"


def _sentences(found: Findings) -> list[str]:
    record, settings = found.record, found.settings
    predictors = counted(len(found.columns) - found.has_intercept, "predictor")
    said = [f"The {record['model']} model with {predictors} was fitted by {_method(found)}."]
    if 1 < len(found.sizes) < len(found.names):
        alone = int((found.sizes == 1).sum())
        said.append(
            f"The largest cluster has {found.sizes.max():,} devices, and "
            f"{f'{alone:,}' if alone else 'none'} {'stand' if alone > 1 else 'stands'} alone."
        )
    if dropped := int((~found.kept).sum()):
        said.append(f"Edge selection dropped {dropped:,} of {counted(len(found.kept), 'edge')}.")
    if found.has("devices", "present"):
        present = found["devices"].numbers("present")
        said.append(
            f"On average a device took part in {present.mean():.0%} of the rounds, and was "
            f"{settings['absence']} in the others."
        )
    if found.noisy:
        said.append(
            f"The {settings['solver']} solver leaves noise in the coefficients, so clusters "
            "are approximate."
        )
    elif _outcome(found)[0] == "bad":
        said.append("The solver stopped short of its tolerance: treat all that follows as rough.")
    return said


def _method(found: Findings) -> str:
    settings, method = found.settings, found.record["method"]
    text = f"the {method} method"
    if method == "fusion":
        text = f"{settings['penalty']} fusion at λ = {shown(settings['lam'])}"
    elif method == "knn" and isinstance(settings["neighbors"], int):
        text = f"FedKNN with {counted(settings['neighbors'], 'neighbour')}"
    text += ", chosen by cross-validation" * has_validation(found)
    strengths = {name: settings.get(name) for name in ("ridge", "l1", "pull")}
    extra = [f"{name} {shown(x)}" for name, x in strengths.items() if x and isinstance(x, float)]
    extra += ["a pull toward the mixed model"] * bool(settings.get("mixed_pull"))
    return text + (f" ({', '.join(extra)})" if extra else "")


def _figures(found: Findings) -> dict[str, str]:
    record = found.record
    names = ["devices", "edges", "rows", "clusters"] + ["rounds"] * bool(record["rounds"])
    figures = {name[:-1] if record[name] == 1 else name: shown(record[name]) for name in names}
    figures["to fit"] = f"{record['seconds']:,.{2 if record['seconds'] < 10 else 0}f} s"
    if record["ranks"] > 1:
        figures[f"between {record['ranks']} ranks"] = f"{record['bytes_sent'] / 1e6:,.2f} MB"
    return figures


_MOST_CLUSTERS, _MOST_COLUMNS, _MOST_EDGES, _MOST_CANDIDATES = 40, 60, 200, 20


def graph_parts(found: Findings) -> Iterator[Html]:
    text = "The graph, coloured by cluster. Devices joined by fused edges have the same model."
    if not by_cluster(found):
        text = (
            "The graph, coloured along the direction in which the models differ most. Devices of "
            "like colour are alike in that direction."
        )
    if len(found.ends) > network.MOST_EDGES:
        text += " Only a sample of the edges is drawn."
    yield picture(network.network, found, 3.6 if len(found.names) <= 8 else 5.6, text)


def coefficient_parts(found: Findings) -> Iterator[Html]:
    count = min(len(found.columns), figures.MOST_COLUMNS)
    cut = f" These are the {count} that differ most." * (count < len(found.columns))
    if len(found.columns) > found.has_intercept:
        text = "Each dot is one cluster's coefficient, and the bar is the mean over all devices."
        yield picture(figures.effects, found, 0.8 + 0.17 * max(count, 4), text + cut)
    if len(found.sizes) > 1:
        text = "Where the devices differ, with each cluster under its colour."
        if any(spread != 1 for spread in found.record["scaling"]["spread"]):
            text += " Slopes are per standard deviation"
            text += ", and the intercept is at the predictors' means" * found.has_intercept + "."
        yield picture(figures.coefficients, found, 1.5 + 0.16 * max(count, 6), text + cut)


def cluster_parts(found: Findings) -> Iterator[Html]:
    colours, rows = device_colours(found), found["devices"].numbers("rows")
    columns, listed, values = found.most_varied(_MOST_COLUMNS), [], []
    for label in found.largest_first[:_MOST_CLUSTERS].tolist():
        members = np.flatnonzero(found.clusters == label)
        dot = tag("i", style=f"background:{to_hex(colours[members[0]].tolist())}")
        chip = tag("span", dot, label, kind="chip")
        names = some((short(found.names[u], 40) for u in members), 12)
        listed.append([chip, len(members), float(rows[members].sum()), names])
        values.append([chip, *found.coefficients[members][:, columns].mean(axis=0).tolist()])
    head = ["Cluster", "Devices", "Rows", "Members"]
    open_rows = min(int((found.sizes > 1).sum()), 12)
    if open_rows:
        yield markup.table(head, listed[:open_rows])
    else:
        yield tag("p", "No two devices have exactly the same model.")
    if rest := listed[open_rows:]:
        title = f"{len(rest)} more" if open_rows else "The devices"
        yield markup.folded(title, markup.table(head, rest))
    names_of = [short(found.columns[j], 40) for j in columns]
    yield markup.folded(
        "Their coefficients, in the data's own units", markup.table(["Cluster", *names_of], values)
    )
    if found.has("refit"):
        yield markup.folded("Refitted without penalties, with intervals", _refit_table(found))
    if len(found.sizes) > _MOST_CLUSTERS or len(found.columns) > _MOST_COLUMNS:
        yield tag("p", "devices.csv and coefficients.csv hold the rest.", kind="aside")


def _refit_table(found: Findings) -> Html:
    """The first device of each of the largest clusters."""
    refit, p = found["refit"], len(found.columns)
    head = {"estimate": "Estimate", "std_error": "Standard error", "lower": "From", "upper": "To"}
    cells = np.stack([refit.numbers(name).reshape(-1, p) for name in head], axis=2)
    first = np.unique(found.clusters, return_index=True)[1][found.largest_first]
    rows = [
        [int(found.clusters[u]), short(found.names[u]), short(found.columns[j], 40), *cells[u, j]]
        for u in first[:12]
        for j in found.most_varied(_MOST_COLUMNS)
    ]
    return markup.table(["Cluster", "Device", "Term", *head.values()], rows)


def edge_parts(found: Findings) -> Iterator[Html]:
    if not found.has("edges", "p_value"):
        return
    untested = int(np.isnan(found["edges"].numbers("p_value")).sum())
    if untested < len(found.kept):
        text = "The tests of equal coefficients. A p-value below 10⁻²⁰ is drawn there."
        text += f" {counted(untested, 'edge')} could not be tested." * bool(untested)
        yield picture(figures.edge_tests, found, 2.6, text)
    if dropped := int((~found.kept).sum()):
        title = counted(dropped, "dropped edge")
        title += f": the clearest {_MOST_EDGES}" * (dropped > _MOST_EDGES)
        yield markup.folded(title, figures.dropped_edges(found, _MOST_EDGES))


def tuning_parts(found: Findings) -> Iterator[Html]:
    plots: dict[Plot, str] = {}
    if figures.has_validation(found):
        band = ", with one standard error" * found.has("validation")
        plots[figures.validation] = f"The loss on held-out rows{band}."
    if found.has("path"):
        plots[figures.clusters] = "How the devices draw together as λ grows."
    if plots:
        text = " ".join([*plots.values(), "The dotted line marks this fit."])
        yield picture(list(plots), found, 2.7, text)
    if found.has("path_coefficients"):
        text = "The path of each device, in the coefficient that differs most among them."
        yield picture(figures.path, found, 3.0, text)
    if found.has("search"):
        search = found["search"]
        cells = [list(map(_value, search.text(name))) for name in search.columns]
        order = np.argsort(search.numbers("loss"), kind="stable")
        rows = [[column[k] for column in cells] for k in order[:_MOST_CANDIDATES]]
        title = f"The best {len(rows)} of {counted(len(order), 'setting')} tried"
        yield markup.folded(title, markup.table(search.columns, rows))


def _value(cell: str) -> float | str:
    try:
        return float(cell)
    except ValueError:
        return cell


def convergence_parts(found: Findings) -> Iterator[Html]:
    if not figures.has_course(found):
        return
    text = "The objective, round by round."
    if found.has("trace", "primal_residual"):
        text = (
            "The two conditions of optimality, at the device that meets them worst. The primal "
            "residual is its disagreement with its edges, and the dual the imbalance between its "
            "gradient and their pull."
        )
    yield picture(figures.convergence, found, 3.0, text)


def absence_parts(found: Findings) -> Iterator[Html]:
    if found.has("attendance"):
        height = 1.6 + 0.09 * min(len(found.names), 40)
        text = "Who was absent when, with the least reliable devices at the top."
        yield picture(figures.attendance, found, height, text)


def setting_parts(found: Findings) -> Iterator[Html]:
    files = ", ".join(f"{name}.csv" for name in found.tables)
    yield tag("p", f"This page was drawn from run.json, {files}.", kind="aside")
    yield markup.listing("Settings in force", found.settings)
    yield markup.listing("Versions", found.record.get("versions", {}))


SECTIONS: dict[str, Callable[[Findings], Iterator[Html]]] = {
    "The graph": graph_parts,
    "Clusters": cluster_parts,
    "Coefficients": coefficient_parts,
    "Edge selection": edge_parts,
    "Tuning": tuning_parts,
    "Convergence": convergence_parts,
    "Absence": absence_parts,
}
