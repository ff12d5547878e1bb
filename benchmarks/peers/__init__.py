"""One training script for each peer, run inside the virtual environment of that peer."""
