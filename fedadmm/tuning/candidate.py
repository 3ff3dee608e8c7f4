"""The grid of strengths under its former name."""

from fedadmm.tuning.scales import on_grid as on_ladder

__all__ = ["on_ladder"]
