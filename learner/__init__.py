"""Losses, algorithms and the loop that trains them."""
