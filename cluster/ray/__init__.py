"""The Ray backend, and all other code that imports Ray."""
