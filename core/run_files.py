"""The name of every file and folder within a run's folder."""

import os
from pathlib import Path

CONFIG = "config.yaml"
METRICS = "metrics.jsonl"
UNDONE_METRICS = "metrics.undone.jsonl"
SUMMARY = "summary.json"
TENSORBOARD_PREFIX = "events.out.tfevents."
WANDB_ID = "wandb/id"

DEMONSTRATIONS = "demonstrations"
ADDED_DEMONSTRATIONS = f"{DEMONSTRATIONS}/added"

CHECKPOINTS = "checkpoints"
LATEST_CHECKPOINT = f"{CHECKPOINTS}/latest.safetensors"
PREVIOUS_CHECKPOINT = f"{CHECKPOINTS}/previous.safetensors"
BEST_CHECKPOINT = f"{CHECKPOINTS}/best.safetensors"
REPLAY = f"{CHECKPOINTS}/replay"

# These exist only while the run trains.
DRIVER = "driver.json"  # names the process that owns the folder
RAY_ACCESS = "ray.json"  # the address and token of a Ray that the run started itself
STOP_REQUEST = "stop"  # a file reaches a run that has no Ray, or is still starting
MOVE_REQUEST = "move"  # empty while the run may yet move to Ray. Writing to it asks for that move


def is_asked_to_stop(folder: os.PathLike[str]) -> bool:
    return Path(folder, STOP_REQUEST).exists()
