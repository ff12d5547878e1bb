"""Utilities for the hardware and the operating system: devices, CUDA graphs, files, threads and processes."""
