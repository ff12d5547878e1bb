"""Keeps a benchmark's Ray on this machine."""

from pathlib import Path


def offline_ray_variables(home: Path) -> dict[str, str]:
    """Prepare a throwaway home folder, and return the variables to set before Ray is imported."""
    # Even with usage statistics off, Ray asks the cloud providers' metadata addresses unless this file exists.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {"HOME": str(home), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
