"""The learner: algorithms, their base classes, losses and optimisers."""
