"""Running the policy for the collector: on the actor's CPU, or batched on the learner's device."""
