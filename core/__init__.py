"""The settings, data types and utilities that the env runners, the learner and the replay buffers share."""
