"""The stores that hold streams of compressed rollouts: in Redis, or in the run's own process."""
