"""What the actors, the learner and the replay service share."""
