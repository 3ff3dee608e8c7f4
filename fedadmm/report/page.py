"""report.html, drawn from the run folder alone.

A verdict comes first, then sections, each left out where the run has nothing for it.
"""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.report import comparison, figures, forest, maps, markup, network, wording
from fedadmm.report.colours import by_cluster
from fedadmm.report.figures import Plot, excerpt, picture
from fedadmm.report.findings import Findings
from fedadmm.report.markup import Html, tag
from fedadmm.report.style import short, styled, write_pdf
from fedadmm.report.summary import facts
from fedadmm.report.wording import noun, own_words
from fedadmm.store.run_folder import FIGURES, RECORD, REPORT
from fedadmm.store.write import atomic


def write_report(folder: str | os.PathLike[str]) -> list[str]:
    """Write the page and its figures, and return a warning for each section that is not drawn.

    Such a section says so in its place, and the rest of the page stands.
    """
    found, name = Findings.of(folder), Path(folder).resolve().name
    head, sections = verdict, SECTIONS
    if found.record.get("kind") == "comparison":
        head, sections = comparison.verdict, comparison.SECTIONS
    try:
        body, failures = [head(found, name)], []
        if head is verdict and wording.levels_lead(found):
            first = ["Maps"] * maps.has_map(found) + ["Levels"]
            sections = {title: sections[title] for title in first} | sections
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
            if parts and title in _FOLDED and not found.stopped_short:
                parts = [markup.folded(_FOLDED[title], *parts)]
            if parts:
                body.append(markup.section(title, *parts))
        with atomic(Path(folder, FIGURES)) as file:
            write_pdf(found.drawn, file)
    with atomic(Path(folder, REPORT)) as file:
        file.write(markup.document(f"{name} · fedadmm", *body))
    return failures


def verdict(found: Findings, name: str) -> Html:
    title, sentences = wording.finding(found)
    converged = found.record["status"] == "converged"
    tone = "good" if converged else "bad" if found.stopped_short else "plain"
    return markup.header(
        f"fedadmm · {name}", title, sentences, Notes([], found.notes.warnings), tone
    )


_MOST_CLUSTERS, _MOST_COLUMNS, _MOST_CANDIDATES, _MOST_FORESTS = 12, 60, 20, 3
_MOST_LEVELS = 20
_FOLDED = {"Tuning": "How the settings were chosen", "Convergence": "The solver, round by round"}
_STRUCTURES = {
    "alike": "all alike",
    "clusters": "in {} clusters",
    "by-term": "in clusters for each coefficient, at most {}",
    "independent": "different, regardless of the graph",
    "smooth": "different, and like their neighbours",
}


def effect_parts(found: Findings) -> Iterator[Html]:
    if not (found.has("terms") or found.effect):
        return
    one, many, pictured = noun(found, 1), noun(found), wording.terms_that_differ(found)
    head, rows = wording.term_table(found, _MOST_COLUMNS)
    yield markup.table(head, rows, numbers_from=1)
    if found.has("terms"):
        text = f"The mean is that of the average {one}, and the spread is the standard deviation "
        yield tag("p", f"{text}between {many}. terms.csv has every digit.", kind="aside")
    if found.has("joint_tests"):
        yield markup.table(*wording.joint_table(found, _MOST_COLUMNS), numbers_from=1)
    for j in pictured[: max(len(found.effect), 1 if len(found.names) > 20 else 3)][:_MOST_FORESTS]:
        text = f"Each {one}'s {wording.label_of(found, j)}, after borrowing from the others."
        if j in found.effect and found.has("effect"):
            text += " Squares are from its own rows alone, and larger where those tell more."
        plot = partial(forest.forest, term=found.columns[j])
        yield picture(plot, found, 0.7 + _height(found, 0.24 if j in found.effect else 0.16), text)
    if (slopes := len(forest.estimated_slopes(found))) > 1:
        text = f"The effects for the average {one}, each per unit of its predictor."
        yield picture(forest.forest, found, 0.8 + 0.2 * slopes, text)


def _height(found: Findings, row: float) -> float:
    return 0.8 + row * len(found.names) if len(found.names) <= forest.MOST_NAMED else 3.2


def level_parts(found: Findings) -> Iterator[Html]:
    if not found.has("levels"):
        return
    yield markup.table(*wording.level_table(found, _MOST_LEVELS), numbers_from=1)
    text = "Expected is the outcome of each device's own rows at the average device. The level is "
    text += "drawn toward the others' where rows are few. levels.csv has every device."
    yield tag("p", own_words(found, text), kind="aside")
    text = "Each device's level. Where intervals overlap, the order is uncertain."
    yield picture(forest.caterpillar, found, _height(found, 0.16), own_words(found, text))
    if len(forest.in_funnel(found)):
        text = "If all devices were alike, 95% and 99.8% of them would lie within these limits."
        yield picture(forest.funnel, found, 3.6, own_words(found, text))


def map_parts(found: Findings) -> Iterator[Html]:
    if not maps.has_map(found):
        return
    height = 1.0 + 3.6 * maps.height_over_width(found)
    if found.has("levels"):
        text = f"The {wording.level_label(found)}, and the chance that a level is above average."
        yield picture([maps.level_map, maps.exceedance_map], found, height, text)
    for j in wording.terms_that_differ(found)[:_MOST_FORESTS]:
        plots: list[Plot] = [partial(maps.coefficient_map, term=found.columns[j])]
        text = f"The {wording.label_of(found, j)}"
        sure = found.is_slope[j] or not found.slopes.size
        if sure and np.isfinite(found.by_device("std_error")[:, j]).any():
            plots.append(partial(maps.uncertainty_map, term=found.columns[j]))
            text += ", and how uncertain it is"
        yield picture(plots, found, height, f"{text}.")


def graph_parts(found: Findings) -> Iterator[Html]:
    if found.has("outlines") and not by_cluster(found):
        return  # it would be the first of the maps
    size, edges = len(found.clusters), found["edges"].rows
    if edges in (0, size * (size - 1) // 2) and not found.has("edges", "p_value"):
        return  # a picture of all pairs, or of none, says nothing
    what = "The areas" if found.has("outlines") else "The graph"
    what += f", with each {noun(found, 1)} in place" * (
        found.has("places") and not found.has("outlines")
    )
    text = f"{what}, coloured by cluster. Those joined by fused edges have the same model."
    if not by_cluster(found):
        j = wording.term_of_interest(found)
        text = f"{what}, coloured by the {wording.label_of(found, j)}."
    many = len(found.names) > network.MOST_DEVICES
    if not found.has("outlines") and (many or len(found.ends) > network.MOST_EDGES):
        text += f" Only a sample of the edges{f' and of the {noun(found)}' * many} is drawn."
    height = 3.6 if len(found.names) <= 8 else 5.6
    height = min(height, 0.6 + 8 * maps.height_over_width(found)) if maps.has_map(found) else height
    yield picture(network.network, found, height, text)


def coefficient_parts(found: Findings) -> Iterator[Html]:
    count = min(len(found.columns), figures.MOST_COLUMNS)
    cut = f" These are the {count} that differ most." * (count < len(found.columns))
    if len(found.slopes) and not found.has("terms"):
        text = f"Each dot is one cluster's coefficient, and the bar the mean of all {noun(found)}."
        height = 0.8 + 0.17 * max(count, 12)  # the key to the clusters may have twelve lines
        yield picture(figures.effects, found, height, text + cut)
    if len(found.sizes) > 1 and len(found.columns) > 1:
        text = f"Where the {noun(found)} differ."
        if any(spread != 1 for spread in found.record["scaling"]["spread"]):
            text += " Slopes are per standard deviation"
            text += ", and the intercept is at the predictors' means" * found.has_intercept + "."
        yield picture(figures.coefficients, found, 1.5 + 0.16 * max(count, 6), text + cut)
    yield excerpt(found, "coefficients", f"Each {noun(found, 1)}'s coefficients, in your units")


def cluster_parts(found: Findings) -> Iterator[Html]:
    clustered = wording.clustered_terms(found)[:_MOST_CLUSTERS]
    for at in range(0, len(clustered), 3):
        plots: list[Plot] = [partial(network.term_clusters, j=j) for j in clustered[at : at + 3]]
        yield picture(plots, found, 3.6, "Each coefficient's own clusters, with its value in each.")
    if joint := [k for k in found.largest_first[:_MOST_CLUSTERS].tolist() if found.sizes[k] > 1]:
        rows = [[str(k), int(found.sizes[k]), short(some(found.members(k)), 300)] for k in joint]
        yield markup.table(["Cluster", "Size", "Members"], rows)
    if found.has("refit"):
        yield excerpt(found, "refit", "Refitted without penalties, with intervals")


def edge_parts(found: Findings) -> Iterator[Html]:
    if not found.has("edges", "p_value"):
        return
    untested = int(np.isnan(found["edges"].numbers("p_value")).sum())
    if untested < len(found.kept):
        text = "The tests of equal coefficients. A p-value below 10⁻²⁰ is drawn there."
        text += f" {counted(untested, 'edge')} could not be tested." * bool(untested)
        yield picture(figures.edge_tests, found, 2.6, text)
    if len(dropped := np.flatnonzero(~found.kept)):
        clearest = dropped[np.argsort(found["edges"].numbers("p_value")[dropped], kind="stable")]
        yield excerpt(found, "edges", counted(len(dropped), "dropped edge"), clearest)


def tuning_parts(found: Findings) -> Iterator[Html]:
    if found.by_evidence:
        yield tag("p", f"How well each way for the {noun(found)} to differ explains the data.")
        yield _structures(found)
    elif _varies(found, "validation", "loss") or _varies(found, "neighbors", "loss"):
        text = "The loss on held-out rows" + ", with one standard error" * found.has("validation")
        yield picture(figures.validation, found, 2.7, f"{text}. The dotted line marks this fit.")
    if _varies(found, "path", "spread"):
        text = f"How the {noun(found)} draw together as λ grows. The dotted line marks this fit."
        yield picture(figures.path, found, 3.0, text)
    if found.has("search") and not found.by_evidence:
        order = np.argsort(found["search"].numbers("loss"), kind="stable")
        yield excerpt(found, "search", "The settings tried, from the best", order)


def _varies(found: Findings, table: str, column: str) -> bool:
    """Whether a column moves by enough to be worth a curve."""
    values = found[table].numbers(column) if found.has(table, column) else np.zeros(0)
    values = values[np.isfinite(values)]
    return len(values) > 2 and not np.allclose(values, values[0], atol=1e-12)


def _structures(found: Findings) -> Html:
    search = found["search"]
    names, evidence = search.text("structure"), search.numbers("log_evidence")
    chance, clusters = search.numbers("probability"), search.numbers("clusters")
    rows = [
        [
            _STRUCTURES.get(names[k], names[k]).format(markup.shown(float(clusters[k]))),
            f"{evidence[k] - np.nanmax(evidence):z,.1f}",
            f"{chance[k]:.0%}",
        ]
        for k in np.argsort(-evidence, kind="stable")[:_MOST_CANDIDATES]
    ]
    head = [f"The {noun(found)} are", "Log evidence, less the best", "Probability"]
    return markup.table(head, rows, numbers_from=1)


def convergence_parts(found: Findings) -> Iterator[Html]:
    if not found.has("trace") or found["trace"].rows < 2:
        return
    text = "The objective, round by round."
    if found.has("trace", "primal_residual"):
        text = (
            "The two conditions of optimality, at the device that meets them worst. The primal "
            "residual is its disagreement with its edges, and the dual the imbalance between its "
            "gradient and their pull."
        )
    yield picture(figures.convergence, found, 3.0, own_words(found, text))
    costs = [name for name in ("round", "edge_bytes") if found.has("trace", name)]
    costs = [name for name in costs if found["trace"].numbers(name).any()]
    for measure, label in figures.MEASURED.items():
        if found.has("trace", measure):
            curves: list[Plot] = [partial(figures.trace, measure=measure, by=by) for by in costs]
            counting = " Bytes count as if all edges crossed ranks." * (len(costs) > 1)
            yield picture(curves, found, 2.8, f"The {label}.{counting}")


def absence_parts(found: Findings) -> Iterator[Html]:
    if found.has("attendance"):
        height = 1.6 + 0.09 * min(len(found.names), 40)
        text = "Who was absent when, with the least reliable at the top."
        yield picture(figures.attendance, found, height, text)


def setting_parts(found: Findings) -> Iterator[Html]:
    if found.record.get("kind") != "comparison":
        yield from (tag("p", tag("b", f"{name}: "), text) for name, text in facts(found).items())
        yield markup.bullets(found.notes.facts, "notes")
    files = ", ".join(f"{name}.csv" for name in found.tables)
    yield tag("p", f"This page was drawn from run.json, {files}.", kind="aside")
    yield markup.listing("Settings in force", found.settings)
    yield markup.listing("Versions", found.record.get("versions", {}))


SECTIONS: dict[str, Callable[[Findings], Iterator[Html]]] = {
    "Effects": effect_parts,
    "Levels": level_parts,
    "Maps": map_parts,
    "The graph": graph_parts,
    "Clusters": cluster_parts,
    "Coefficients": coefficient_parts,
    "Edge selection": edge_parts,
    "Tuning": tuning_parts,
    "Convergence": convergence_parts,
    "Absence": absence_parts,
}
