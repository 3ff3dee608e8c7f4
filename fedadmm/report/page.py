"""report.html of a fit or a comparison, drawn from the run folder alone.

A verdict comes first, then sections, each left out where the run has nothing for it.
"""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from fedadmm.arrays import Ints
from fedadmm.errors import Notes, counted, some
from fedadmm.report import figures, maps, markup, summary, wording
from fedadmm.report.findings import Findings, Term, largest_first, rows_of, short
from fedadmm.report.markup import Html, aside, tag
from fedadmm.report.style import UNDATED, rendered, styled
from fedadmm.store.run_folder import FIGURES, REPORT
from fedadmm.store.write import atomic

_MOST_CLUSTERS, _MOST_TERMS, _MOST_LEVELS, _MOST_FORESTS, _MOST_ROWS = 12, 60, 20, 3, 200
_FOLDED = {"Tuning": "How the settings were chosen", "Convergence": "The solver, round by round"}
_STRUCTURES = {
    "alike": "all alike",
    "clusters": "in {:,.0f} clusters",
    "by-term": "in clusters for each coefficient, at most {:,.0f}",
    "independent": "different, regardless of the graph",
    "smooth": "different, and like their neighbours",
}


class Picture(NamedTuple):
    plots: list[Callable[..., None]]
    """Side by side."""
    height: float
    """In inches."""
    caption: str


Parts = Iterator[Html | Picture]
Sections = dict[str, Callable[[Findings], Parts]]


def write_report(folder: str | os.PathLike[str]) -> list[str]:
    """Write the page and its figures, and return a warning for each section that is not drawn.

    Such a section says so in its place, and the rest of the page stands.
    """
    found, name, failures = Findings.of(folder), Path(folder).resolve().name, []
    outline = _of_comparison if found.record.get("kind") == "comparison" else _of_fit
    head, sections = outline(found, name)
    body, drawn = [head], list[Figure]()
    with styled():
        for title, parts_of in (sections | {"This run": _settings}).items():
            parts: list[Html] = []
            try:
                parts.extend(_placed(part, found, drawn) for part in parts_of(found))
            except Exception as error:
                failures.append(f"The report's section {title!r} could not be drawn: {error}")
                parts.append(tag("p", failures[-1], kind="failure"))
            if parts and title in _FOLDED and not found.stopped_short:
                parts = [markup.folded(_FOLDED[title], *parts)]
            body += [tag("section", tag("h2", title), *parts)] * bool(parts)
        with atomic(Path(folder, FIGURES)) as file, PdfPages(file, metadata=UNDATED) as pages:
            for figure in drawn or [Figure((1, 1))]:
                pages.savefig(figure)
    markup.write_page(Path(folder, REPORT), name, body)
    return failures


def _placed(part: Html | Picture, found: Findings, drawn: list[Figure]) -> Html:
    if not isinstance(part, Picture):
        return part
    figure = Figure((9.0, part.height), layout="constrained")
    for k, plot in enumerate(part.plots, 1):
        plot(figure.add_subplot(1, len(part.plots), k), found)
    svg = rendered(figure, "svg")
    drawn.append(figure)
    return markup.figure(svg, part.caption)


def _of_fit(found: Findings, name: str) -> tuple[Html, Sections]:
    title, *sentences = wording.finding(found)
    tone = "good" if found.record["status"] == "converged" else "bad" * found.stopped_short
    warnings = Notes([], found.record["warnings"])
    sections: Sections = {
        "Effects": _effects,
        "Levels": _levels,
        "Maps": _maps,
        "The graph": _graph,
        "Clusters": _clusters,
        "Coefficients": _coefficients,
        "Edge selection": _edges,
        "Tuning": _tuning,
        "Convergence": _convergence,
        "Absence": _absence,
    }
    if found.is_network:  # whose single parameters mean nothing
        del sections["Effects"], sections["Maps"], sections["Coefficients"]
    elif wording.levels_lead(found):
        sections = {"Maps": _maps, "Levels": _levels, **sections}
    return markup.header(f"fedadmm · {name}", title, sentences, warnings, tone), sections


def _of_comparison(found: Findings, name: str) -> tuple[Html, Sections]:
    record, table = found.record, found["comparison"]
    (best,) = table["label"][table["method"] == record["best"]]
    title, text = f"{best} has the lowest held-out {record['measure']}", " ".join(record["verdict"])
    notes = Notes(record["notes"], record["warnings"])
    head = markup.header(f"fedadmm compare · {name}", title, [text], notes, "good")
    return head, {"The methods": _methods, "The devices": _gains}


def _excerpt(found: Findings, name: str, title: str, order: Ints | None = None) -> Html:
    """The first rows of one of the run's tables, or the first of `order`, folded away."""
    table = dict(list(found[name].items())[: figures.MOST_TERMS])
    order = np.arange(len(next(iter(table.values())))) if order is None else order
    if len(order) > _MOST_ROWS or len(table) < len(found[name]):
        title += f" ({name}.csv has the rest)"
    rows = [row.values() for row in rows_of(table, order[:_MOST_ROWS])]
    cells = [[short(x, 100) if isinstance(x, str) else x for x in row] for row in rows]
    return markup.folded(title, markup.table([list(table), *cells]))


def _pictured(found: Findings) -> list[Term]:
    """The terms worth a picture by device: of interest, differing, or else the most telling."""
    terms = [term for term in found.leading if term.differs] or [found.term()]
    terms = [term for term in terms if term.varies and (term.is_slope or not found.has("levels"))]
    return list(dict.fromkeys(found.effect + terms))[:_MOST_FORESTS]


def _height(found: Findings, row: float = 0.16) -> float:
    return 0.8 + row * len(found.clusters) if len(found.clusters) <= figures.MOST_NAMED else 3.2


def _effects(found: Findings) -> Parts:
    if not (found.has("terms") or found.effect):
        return
    yield markup.table(summary.term_table(found, _MOST_TERMS), numbers_from=1)
    if found.has("terms"):
        text = f"The mean is that of the average {found.one}, and the spread is the standard "
        yield aside(f"{text}deviation between {found.many}. terms.csv has every digit.")
    if found.has("joint_tests"):
        yield markup.table(summary.joint_table(found, _MOST_TERMS), numbers_from=1)
    for term in _pictured(found)[: max(len(found.effect), 1 if len(found.clusters) > 20 else 3)]:
        text = f"Each {found.one}'s {term.label}, after borrowing from the others."
        if term.of_interest and found.has("effect"):
            text += " Squares are from its own rows alone, and larger where those tell more."
        height = 0.7 + _height(found, 0.24 if term.of_interest else 0.16)
        yield Picture([partial(figures.forest, term=term.name)], height, text)
    if (slopes := len(figures.estimated_slopes(found))) > 1:
        text = f"The effects for the average {found.one}, each per unit of its predictor."
        yield Picture([figures.forest], 0.8 + 0.2 * slopes, text)


def _levels(found: Findings) -> Parts:
    if not found.has("levels"):
        return
    one = found.one
    yield markup.table(summary.level_table(found, _MOST_LEVELS), numbers_from=1)
    yield aside(
        f"Expected is the outcome of each {one}'s own rows at the average {one}. The level is "
        f"drawn toward the others' where rows are few. levels.csv has every {one}."
    )
    text = f"Each {one}'s level. Where intervals overlap, the order is uncertain."
    yield Picture([figures.caterpillar], _height(found), text)
    if len(figures.in_funnel(found)):
        text = f"If all {found.many} were alike, 95% and 99.8% would lie within these limits."
        yield Picture([figures.funnel], 3.6, text)


def _map_shape(found: Findings) -> float:
    """Height over width, or 0 without a map."""
    if not (found.has("outlines") or found.has("places")):
        return 0.0
    width, height = np.ptp(maps.geography(found), axis=0)
    return float(np.clip(height / (width or 1), 0.3, 1))


def _maps(found: Findings) -> Parts:
    if not (shape := _map_shape(found)):
        return
    if found.has("levels"):
        text = f"The {found.levels.label}, and the chance that a level is above average."
        yield Picture([maps.level_map, maps.exceedance_map], 1.0 + 3.6 * shape, text)
    for term in _pictured(found):
        errors = not term.at_zero and np.isfinite(term.by_device("intervals", "std_error")).any()
        plots = [maps.coefficient_map, maps.uncertainty_map][: 1 + errors]
        text = f"The {term.label}{', and how uncertain it is' * int(errors)}."
        yield Picture([partial(plot, term=term.name) for plot in plots], 1.0 + 3.6 * shape, text)


def _graph(found: Findings) -> Parts:
    size, edges, areas = len(found.clusters), len(found["edges"]["kept"]), found.has("outlines")
    if areas and not maps.by_cluster(found):
        return  # it would be the first of the maps
    if edges in (0, size * (size - 1) // 2) and not found.has("edges", "p_value"):
        return  # a picture of all pairs, or of none, says nothing
    graph = "The graph" + f", with each {found.one} in place" * found.has("places")
    text = f"{'The areas' if areas else graph}, coloured by "
    if maps.by_cluster(found):
        text += "cluster. Those joined by fused edges have the same model."
    else:
        text += f"the {found.term().label}."
    if not areas and ((many := size > maps.MOST_DEVICES) or edges > maps.MOST_EDGES):
        text += f" Only a sample of the edges{f' and of the {found.many}' * many} is drawn."
    height = min(3.6 if size <= 8 else 5.6, 0.6 + 8 * (_map_shape(found) or 1))
    yield Picture([maps.network], height, text)


def _clusters(found: Findings) -> Parts:
    clustered = wording.clustered_terms(found)[:_MOST_CLUSTERS]
    for at in range(0, len(clustered), 3):
        text, three = "Each coefficient's own clusters, with its value in each.", clustered[at:][:3]
        yield Picture([partial(maps.term_clusters, term=term.name) for term in three], 3.6, text)
    names, joint = found["devices"]["device"], largest_first(found.clusters)[:_MOST_CLUSTERS]
    if members := {str(k): names[found.clusters == k] for k in joint}:
        rows = ([k, len(own), short(some(own), 300)] for k, own in members.items())
        yield markup.table([["Cluster", "Size", "Members"], *rows])
    if found.has("refit"):
        yield _excerpt(found, "refit", "Refitted without penalties, with intervals")


def _coefficients(found: Findings) -> Parts:
    terms, count = found.terms, min(len(found.terms), figures.MOST_TERMS)
    cut = f" These are the {count} that differ most." * (count < len(terms))
    if terms[-1].is_slope and not found.has("terms"):
        text = f"Each dot is one cluster's coefficient, and the bar the mean of all {found.many}."
        height = 0.8 + 0.17 * max(count, 12)  # the key to the clusters may have twelve lines
        yield Picture([figures.effects], height, text + cut)
    if found.clusters.any() and len(terms) > 1:
        text = f"Where the {found.many} differ."
        if any(term.scale != 1 for term in terms):
            text += " Slopes are per standard deviation"
            text += ", and the intercept is at the predictors' means" * terms[0].at_zero + "."
        yield Picture([figures.coefficients], 1.5 + 0.16 * max(count, 6), text + cut)
    yield _excerpt(found, "coefficients", f"Each {found.one}'s coefficients, in your units")


def _edges(found: Findings) -> Parts:
    if not found.has("edges", "p_value"):
        return
    p, dropped = found["edges"]["p_value"], np.flatnonzero(found["edges"]["kept"] == 0)
    if (untested := int(np.isnan(p).sum())) < len(p):
        text = "The tests of equal coefficients. A p-value below 10⁻²⁰ is drawn there."
        text += f" {counted(untested, 'edge')} could not be tested." * bool(untested)
        yield Picture([figures.edge_tests], 2.6, text)
    if len(dropped):
        clearest = dropped[np.argsort(p[dropped], kind="stable")]
        yield _excerpt(found, "edges", counted(len(dropped), "dropped edge"), clearest)


def _tuning(found: Findings) -> Parts:
    if by_evidence := found.has("search", "log_evidence"):
        search, evidence = found["search"], found["search"]["log_evidence"]
        rows = [[f"The {found.many} are", "Log evidence, less the best", "Probability"]]
        for row in rows_of(search, np.argsort(-evidence, kind="stable")):
            words = _STRUCTURES.get(row["structure"], row["structure"]).format(row["clusters"])
            behind = row["log_evidence"] - np.nanmax(evidence)
            rows.append([words, f"{behind:z,.1f}", f"{row['probability']:.0%}"])
        yield tag("p", f"How well each way for the {found.many} to differ explains the data.")
        yield markup.table(rows, numbers_from=1)
    elif _moves(found, "validation", "loss") or _moves(found, "neighbors", "loss"):
        text = "The loss on held-out rows" + ", with one standard error" * found.has("validation")
        yield Picture([figures.validation], 2.7, f"{text}. The dotted line marks this fit.")
    if _moves(found, "path", "spread"):
        text = f"How the {found.many} draw together as λ grows. The dotted line marks this fit."
        yield Picture([figures.path], 3.0, text)
    if found.has("search") and not by_evidence:
        order = np.argsort(found["search"]["loss"], kind="stable")
        yield _excerpt(found, "search", "The settings tried, from the best", order)


def _moves(found: Findings, table: str, column: str) -> bool:
    """Whether a column moves by enough to be worth a curve."""
    values = [x for x in found[table][column] if np.isfinite(x)] if found.has(table, column) else []
    return len(values) > 2 and not np.allclose(values, values[0], atol=1e-12)


def _convergence(found: Findings) -> Parts:
    if not found.has("trace") or len(found["trace"]["round"]) < 2:
        return
    text = "The objective, round by round."
    if found.has("trace", "primal_residual"):
        text = (
            f"The two conditions of optimality, at the {found.one} that meets them worst. The "
            "primal residual is its disagreement with its edges, and the dual the imbalance "
            "between its gradient and their pull."
        )
    yield Picture([figures.convergence], 3.0, text)
    costs = [name for name in figures.COSTS if np.any(found["trace"].get(name, 0))]
    for measure in (name for name in figures.MEASURED if name in found["trace"]):
        text = f"The {figures.MEASURED[measure]}."
        text += " Bytes count as if all edges crossed ranks." * (len(costs) > 1)
        yield Picture([partial(figures.trace, measure=measure, by=by) for by in costs], 2.8, text)


def _absence(found: Findings) -> Parts:
    if found.has("attendance"):
        text = "Who was absent when, with the least reliable at the top."
        yield Picture([figures.attendance], 1.6 + 0.09 * min(len(found.clusters), 40), text)


def _methods(found: Findings) -> Parts:
    table = found["comparison"]
    text = "How far each method is behind. Bars are two standard errors of that difference."
    yield Picture([figures.comparison], 0.9 + 0.28 * len(table["label"]), text)
    heads = {
        "label": "Method",
        "loss": found.record["measure"].capitalize(),
        "loss_se": "Standard error",
        "accuracy": "Accuracy",
        "worse_than_alone": "Devices worse than alone",
        "seconds": "Seconds",
    } | ({"bytes_sent": "Bytes sent"} if found.record["ranks"] > 1 else {})
    shown = {head: table[name] for name, head in heads.items() if name in table}
    rows = rows_of(shown, np.argsort(table["loss"], kind="stable"))
    yield markup.table([list(shown), *(list(row.values()) for row in rows)])
    yield _excerpt(found, "splits", "Each split, with the settings chosen")


def _gains(found: Findings) -> Parts:
    if found.has("devices", "local") and (count := len(found["comparison"]["method"])) > 1:
        text = "Who gains. Each dot is a device: left of 1 it does better than alone. The bar is "
        text += "the median, and dots beyond a factor of 8 stand at the edge."
        yield Picture([figures.gains], 0.6 + 0.36 * count, text)


def _settings(found: Findings) -> Parts:
    if found.record.get("kind") != "comparison":
        for name, text in summary.facts(found).items():
            yield tag("p", tag("b", f"{name}: "), text)
        yield markup.bullets(found.record["notes"], "notes")
    files = ", ".join(f"{name}.csv" for name in found.tables)
    yield aside(f"This page was drawn from run.json, {files}.")
    yield markup.listing("Settings in force", found.settings)
    yield markup.listing("Versions", found.record.get("versions", {}))
