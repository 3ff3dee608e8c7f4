"""Checkpoints: their files, and what makes two runs the same run."""
