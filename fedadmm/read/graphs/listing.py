"""Pairs as a file lists them, and the undirected graph that they mean."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fedadmm.arrays import Columns, Flags, Floats, Ints
from fedadmm.errors import InputError, Notes, counted
from fedadmm.model.graph import Graph, in_device_order
from fedadmm.read.limits import check_graph_size
from fedadmm.read.names import warn_of_lookalikes

_REMEDY = "Correct it, or give every edge weight 1 with --ignore-weights."
_COMPARED = 60  # devices whose triangles are checked
_DETOUR, _UNDERCUT = 1.1, 0.03  # distances may be rounded, and a few may be wrong


class Listing(NamedTuple):
    format: str
    names: list[str]
    pairs: Ints  # (listed, 2), positions in `names`
    weights: Floats | None
    """NaN where a weight is missing or not a number."""
    where: Callable[[int], str]
    """The place of a pair, for messages."""
    weight_source: str = "The values"
    one_sided: bool = False
    """Whether each end may give an edge a weight of its own, as adaptive kernels do."""
    outlines: Columns | None = None


class GraphFile(NamedTuple):
    """A graph, and counts of what its file held besides."""

    graph: Graph
    format: str
    self_loops: int = 0
    both_ways: int = 0
    """Pairs listed in both directions."""
    duplicates: int = 0
    """Listings of a pair after its first, in either direction."""
    zero_weights: int = 0
    """Edges of weight 0. They pull nothing, so `graph` is without them."""


def resolve(path: str, listing: Listing, ignore_weights: bool, notes: Notes) -> GraphFile:
    """Number the nodes in device order, drop self-loops and merge repeated pairs."""
    names = in_device_order(listing.names)
    warn_of_lookalikes(names, f"Names in {path}", notes)
    u, v = listing.pairs.T
    if names != listing.names:
        index = {name: u for u, name in enumerate(names)}
        u, v = np.array([index[name] for name in listing.names], np.int64)[listing.pairs.T]
    listed = np.flatnonzero(u != v)
    key = (np.minimum(u, v) * len(names) + np.maximum(u, v))[listed]
    order = np.argsort(key)
    listed, key = listed[order], key[order]
    new = np.diff(key, prepend=-1) != 0
    starts = np.flatnonzero(new)
    check_graph_size(path, len(names), len(starts))

    weights = np.ones(len(starts))
    if listing.weights is not None and not ignore_weights:
        weights = _agreed_weights(path, listing, listed, new, notes)
    kept = weights > 0
    edges = np.column_stack(np.divmod(key[starts][kept], len(names)))
    forward = np.add.reduceat((u < v)[listed], starts, dtype=np.int64) if len(starts) else starts
    read = GraphFile(
        Graph(names, edges, weights[kept], listing.outlines),
        listing.format,
        self_loops=len(u) - len(listed),
        both_ways=int(((forward > 0) & (forward < np.diff(starts, append=len(key)))).sum()),
        duplicates=len(listed) - len(starts),
        zero_weights=int((~kept).sum()),
    )
    if not len(edges):
        notes.mistake(f"{path} has no edges. Give a pair of devices a line, or give no graph.")
    elif not read.self_loops and _are_distances(read.graph, listing.format == "adjacency matrix"):
        notes.mistake(
            f"The weights of {path} look like distances, and would make the farthest devices pull "
            "hardest. Give similarities such as 1/distance, or only the near pairs."
        )
    _tell(path, read, listing, notes)
    return read


def _are_distances(graph: Graph, matrix: bool) -> bool:
    """Whether all pairs have unequal weights that no detour undercuts by much, as on roads.

    Weights within a factor of two of each other cannot fail that, so only a `matrix` is doubted.
    """
    size, weights = min(graph.size, _COMPARED), graph.weights
    if size < 4 or 2 * len(weights) != graph.size * (graph.size - 1):
        return False
    among, lengths = (graph.edges < size).all(axis=1), np.zeros((size, size))
    lengths[*graph.edges[among].T] = lengths[*graph.edges[among].T[::-1]] = weights[among]
    shortest = (lengths[:, :, None] + lengths).min(axis=1)
    varied = weights.max() > (1 if matrix else 2) * weights.min()
    return bool(varied and (lengths > _DETOUR * shortest).mean() < _UNDERCUT)


def _agreed_weights(path: str, listing: Listing, listed: Ints, new: Flags, notes: Notes) -> Floats:
    """One weight for each run of equal pairs; `new` marks where a run begins."""
    weights = np.asarray(listing.weights)[listed]

    def place(i: int) -> str:
        u, v = listing.pairs[listed[i]]
        return f"{listing.where(listed[i])}: the edge {listing.names[u]} – {listing.names[v]}"

    wrong = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if len(wrong):
        i = wrong[listed[wrong].argmin()]
        has = "no number for a weight" if np.isnan(weights[i]) else f"the weight {weights[i]:g}"
        raise InputError(
            f"{place(i)} has {has} ({counted(len(wrong), 'such edge')} in all). A weight says how "
            f"strongly two devices pull together, so it is finite and not negative. {_REMEDY}"
        )
    differs = ~new[1:] & ~np.isclose(weights[1:], weights[:-1], rtol=1e-9, atol=0)
    sources = listing.pairs[listed, 0]
    if differs.any() and np.allclose(weights * np.bincount(sources)[sources], 1, rtol=0.01):
        notes.say(f"The weights of {path} are row-standardized, so every edge got weight 1.")
        return np.ones(new.sum())
    if differs.any() and listing.one_sided:
        notes.say(f"Where the ends of an edge weigh it differently in {path}, the larger counts.")
    elif differs.any():
        i = int(differs.argmax())
        i, j = sorted([i, i + 1], key=lambda k: listed[k])
        raise InputError(
            f"{place(j)} has the weight {weights[j]:.10g}, but {weights[i]:.10g} at "
            f"{listing.where(listed[i])}. Edges have no direction and one weight each. {_REMEDY}"
        )
    return np.maximum.reduceat(weights, np.flatnonzero(new)) if len(weights) else weights


def _tell(path: str, read: GraphFile, listing: Listing, notes: Notes) -> None:
    symmetric = read.both_ways == len(read.graph.edges) + read.zero_weights
    repeated = read.duplicates - read.both_ways * (symmetric or listing.one_sided)
    dropped = {"self-loop": read.self_loops, "repeated pair": repeated}
    if parts := [counted(count, noun) for noun, count in dropped.items() if count]:
        notes.say(f"Dropped from {path}: {', '.join(parts)}.")
    if read.zero_weights:
        notes.warn(
            f"The weight is 0 on {counted(read.zero_weights, 'edge')} of {path}. Such an edge "
            "pulls nothing and joins no component; --ignore-weights gives every edge weight 1."
        )
    weights = read.graph.weights
    if (weights != 1).any():
        notes.say(
            f"{listing.weight_source} of {path} gave the edge weights ({weights.min():g} to "
            f"{weights.max():g}); a larger weight pulls two devices closer. If these are "
            "distances or times, add --ignore-weights."
        )
