"""Replay: the store that holds experience and demonstrations, and the buffers that the learner samples."""
