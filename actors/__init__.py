"""Collecting experience: environments, inference, the collector, evaluation and the curriculum."""
