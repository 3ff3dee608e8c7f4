"""How sure a fit is: edge tests, the refit, and diagnostics."""
