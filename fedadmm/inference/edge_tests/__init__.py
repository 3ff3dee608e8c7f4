"""Edge selection: test, for each edge, whether its two devices have the same coefficients."""

from fedadmm.inference.edge_tests.select import EdgeSelection, select_edges

__all__ = ["EdgeSelection", "select_edges"]
