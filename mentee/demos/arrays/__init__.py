"""Demonstrations that are stored as arrays: finding their episodes, and turning those into rollouts."""
