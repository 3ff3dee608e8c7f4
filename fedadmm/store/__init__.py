"""What is kept on disk: run folders and checkpoints, and how their older formats open."""

CHECKPOINT = "checkpoint.npz"
