"""Draw docs/figures/clusters.png: simulated sites in five regions, fitted alone and fused.

usage: python scripts/draw_clusters.py
"""

import io
from pathlib import Path

import networkx as nx
import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from PIL import Image
from scipy.spatial import Delaunay
from scipy.stats import qmc

from fedadmm import LocalModels, NetworkFusion
from fedadmm.report import style

ROWS, NOISE, SPACING = 30, 1.0, 0.062
CENTRES = np.array([[0.17, 0.25], [0.2, 0.72], [0.55, 0.5], [0.85, 0.22], [0.86, 0.76]])
MODELS = np.array([[-1, 1, 0], [0.5, 0, -1.2], [-0.5, -1, 0.8], [1, 1, 1], [0, -1.3, -0.8]])
SCALE = Normalize(-1.35, 1.35)


def sites(rng):
    """Scattered places on an island, the edges between near ones, and each one's true model."""
    places = qmc.PoissonDisk(2, radius=SPACING, seed=rng).fill_space()
    places = places[(np.abs(2 * places - 1) ** 3).sum(axis=1) < 1]
    corners = Delaunay(places).simplices
    edges = np.unique(np.sort(corners[:, [0, 1, 1, 2, 0, 2]].reshape(-1, 2)), axis=0)
    edges = edges[np.linalg.norm(np.subtract(*places[edges.T]), axis=1) < 2 * SPACING]
    region = np.linalg.norm(places[:, None] - CENTRES, axis=2).argmin(axis=1)
    return places * [1.35, 1], edges, MODELS[region]


def draw(ax, places, edges, fit, truth, title):
    colours = colormaps["viridis"](SCALE(fit.coef_[:, 0]))
    fused = (fit.coef_[edges[:, 0]] == fit.coef_[edges[:, 1]]).all(axis=1)
    own = colours[edges[fused, 0]]
    pale = {"colors": 1 - 0.2 * (1 - own), "linewidths": 21, "capstyle": "round"}
    ax.add_collection(LineCollection(places[edges[fused]], **pale))
    ax.add_collection(LineCollection(places[edges[~fused]], colors="#c9d0d8", linewidths=0.7))
    ax.add_collection(LineCollection(places[edges[fused]], colors=own, linewidths=1.4))
    ax.scatter(*places.T, 78, colours, edgecolors="white", linewidths=0.9, zorder=3)
    error = np.square(fit.coef_ - truth).sum(axis=1).mean()
    models = len(np.unique(fit.coef_, axis=0))
    ax.set_title(title, loc="center", size=13, pad=20)
    line = f"{models} models, squared error {error:.3f}"
    ax.text(0.5, 1.02, line, color=style.MUTED, size=10, ha="center", transform=ax.transAxes)
    ax.set_aspect("equal", adjustable="datalim")
    ax.set_axis_off()


def main():
    rng = np.random.default_rng(0)
    places, edges, truth = sites(rng)
    site = np.repeat(np.arange(len(places)), ROWS)
    x = rng.standard_normal((len(site), truth.shape[1]))
    y = (x * truth[site]).sum(axis=1) + NOISE * rng.standard_normal(len(site))
    alone = LocalModels().fit(x, y, devices=site)
    fused = NetworkFusion().fit(x, y, devices=site, graph=nx.Graph(edges.tolist()))
    with style.styled():
        figure = Figure((10, 4.4), layout="constrained")
        left, right = figure.subplots(1, 2)
        draw(left, places, edges, alone, truth, "Each site alone")
        draw(right, places, edges, fused, truth, "Fused over the graph")
        note = f"{len(places)} simulated sites with {ROWS} rows each. Colour is the first slope."
        figure.supxlabel(note, color=style.MUTED, size=9)
        drawn = Image.open(io.BytesIO(style.rendered(figure, "png")))
    target = Path(__file__).parent.parent / "docs" / "figures" / "clusters.png"
    drawn.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(target, optimize=True)


if __name__ == "__main__":
    main()
