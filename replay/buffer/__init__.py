"""The learner's replay buffers, and the readers that fill them from the store."""
