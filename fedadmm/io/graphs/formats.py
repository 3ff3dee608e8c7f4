"""A graph from a file in any of the formats that are read. pyarrow is imported on first use."""

import os
from collections.abc import Collection

from fedadmm.errors import Notes
from fedadmm.io.graphs.listing import GraphFile, resolve
from fedadmm.io.names import warn_of_placeholders
from fedadmm.model.graph import Graph
from fedadmm.options.reading import GraphFileOptions


def read_graph(
    path: str | os.PathLike[str],
    notes: Notes | None = None,
    options: GraphFileOptions | None = None,
    devices: Collection[str] = (),
) -> Graph:
    """The undirected graph in a file, with its nodes in device order.

    Known `devices` help to tell a first edge from a header.
    """
    return read_graph_file(path, notes or Notes(), options or GraphFileOptions(), devices).graph


def read_graph_file(
    path: str | os.PathLike[str],
    notes: Notes,
    options: GraphFileOptions,
    devices: Collection[str] = (),
) -> GraphFile:
    """The graph, and counts of what was dropped from it."""
    from fedadmm.io.graphs.recognition import read_listing

    path = os.fspath(path)
    listing = read_listing(path, options, devices, notes)
    if not devices:  # which would show such names to be without rows
        warn_of_placeholders(listing.names, path, notes)
    return resolve(path, listing, options.ignore_weights, notes)
