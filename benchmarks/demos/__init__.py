"""The suite of tasks with demonstrations: `make bench-demos`."""
