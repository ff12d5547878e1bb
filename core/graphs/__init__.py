"""Runs a function of fixed-shape tensors as one graph: captured on a GPU, and compiled on a CPU."""
