import csv

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.spatial.distance import pdist

from fedadmm import InputError, NetworkFusion, plots
from fedadmm.report.maps import layout
from fedadmm.studies.simulation.graphs import grid


def drawn(plot, run):
    ax = Figure().add_subplot()
    assert plot(run, ax) is ax
    return ax


def column(page, table, name):
    with open(page.folder / f"{table}.csv", encoding="utf-8") as file:
        return np.array([float(row[name]) for row in csv.DictReader(file)])


def test_the_network_colours_devices_by_cluster_and_counts_its_edges(full):
    ax = drawn(plots.network, full.folder)
    colours, clusters = ax.collections[0].get_facecolors(), column(full, "devices", "cluster")
    assert ((pdist(colours) == 0) == (pdist(clusters[:, None]) == 0)).all()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["4 fused", "6 dropped"]


@pytest.mark.filterwarnings("ignore:Glyph")
def test_no_device_of_a_small_graph_is_cut_off(full):
    ax = plots.network(full.folder, Figure((9, 3.6), dpi=72, layout="constrained").add_subplot())
    ax.figure.draw_without_rendering()
    dots = ax.collections[0]
    inner = ax.bbox.padded(-(dots.get_sizes()[0] ** 0.5) / 2)
    assert all(inner.contains(*place) for place in ax.transData.transform(dots.get_offsets()))


def test_curves_show_the_numbers_of_the_run_folder(full):
    def heights(plot):
        return drawn(plot, full.folder).lines[0].get_ydata()

    assert heights(plots.validation) == pytest.approx(column(full, "validation", "loss"))
    assert heights(plots.convergence) == pytest.approx(column(full, "trace", "primal_residual"))
    dropped = column(full, "edges", "p_value")[column(full, "edges", "kept") == 0]
    assert heights(plots.edge_tests) == pytest.approx(np.sort(dropped).clip(1e-20), abs=0)
    lines = np.array(drawn(plots.path, full.folder).collections[0].get_segments())
    assert lines[:, :, 1].T.ravel() == pytest.approx(
        column(full, "path_coefficients", "<b>dose</b>")
    )


def test_attendance_shows_absence_with_the_least_reliable_first(full):
    absent = drawn(plots.attendance, full.folder).images[0].get_array().mean(axis=1)
    assert absent.tolist() == pytest.approx(
        1 - np.sort(column(full, "devices", "present")), abs=0.02
    )


def test_an_estimator_can_be_drawn_and_says_what_it_lacks():
    rng = np.random.default_rng(0)
    x, site = rng.normal(size=(120, 2)), np.arange(120) % 4
    fit = NetworkFusion(lam=0.001).fit(x, x[:, 0] * site, devices=site, graph="complete")
    cells = drawn(plots.coefficients, fit).images[0].get_array()
    slopes = fit.coef_[:, 0] * x[:, 0].std()
    assert sorted(cells[1]) == pytest.approx(np.sort(slopes - slopes.mean()))
    assert len(drawn(plots.effects, fit).collections[0].get_offsets()) == 8
    lacking = [plots.validation, plots.path, plots.edge_tests, plots.attendance, plots.comparison]
    for plot in lacking:
        with pytest.raises(InputError, match=r"(?i)this run"):
            drawn(plot, fit)
    with pytest.raises(InputError, match="Give a fitted estimator"):
        drawn(plots.network, NetworkFusion())


@pytest.mark.parametrize("side", [6, 30])
def test_a_grid_is_laid_out_as_a_grid(side):
    edges = grid(side**2).edges
    places = layout(side**2, edges, np.ones(len(edges)))
    true = np.column_stack(np.divmod(np.arange(side**2), side))
    assert np.corrcoef(pdist(places), pdist(true))[0, 1] > 0.97
