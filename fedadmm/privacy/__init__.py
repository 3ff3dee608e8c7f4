"""Differential privacy: the Gaussian mechanism, and a fit that sees rows only through it."""
