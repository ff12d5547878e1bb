"""The curriculum: episodes that start from a demonstration's states, and a reward for progress along it."""
