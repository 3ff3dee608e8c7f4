"""The table formats, and the reading of cells as numbers or labels."""
