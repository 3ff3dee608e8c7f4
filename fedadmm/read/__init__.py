"""Files to a table or a graph."""
