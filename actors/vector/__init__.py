"""Groups of environments that step together: the `VectorEnv` interface, and its implementations."""
