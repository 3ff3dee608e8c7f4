"""Tables, graph files, run folders and checkpoints."""
