"""Wires the actors, the learner and the replay service together: on Ray, or in one process."""
