"""The driver's side of a run: stepping it, and its folder, checkpoints, metrics and callbacks."""
