"""Emulators, and everything that plays in them."""
