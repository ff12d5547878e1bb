"""Demonstration file formats, a module for each. `reader.py` chooses among them, and says how to add one."""
