"""Problems whose truth is known: generated graphs, their regions, and rows drawn on them."""
