"""Node steps: what a device does with its own rows in a round."""
