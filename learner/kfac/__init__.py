"""K-FAC, the natural-gradient optimiser of ACKTR."""
