"""Turns recipes and overrides into a checked `Config`, and stores, compares and documents configs."""
