"""What several test modules share. The benchmarks use `live_run` and `stand_in` too."""
