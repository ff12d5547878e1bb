"""The expert and replay service: chunks, their stores, the cache that is sampled, and demonstration files."""
