"""`train` and `resume`."""

import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mentee.cluster.plan import Plan
from mentee.cluster.team import assemble
from mentee.config import Resolved, resolve
from mentee.core.errors import MenteeError
from mentee.core.settings import Config
from mentee.demos.inbox import Inbox
from mentee.demos.loading import load_demonstrations
from mentee.demos.making import with_searches_done
from mentee.display import describe_row, open_display
from mentee.driver import Driver
from mentee.recipes import Override, read_overrides, read_recipe
from mentee.run_folder import RunFolder

# A checkpoint's weights and replay would mean something else under other values of these.
_FIXED = {
    "env": {"id", "kwargs", "frame_skip", "frame_stack", "size", "buttons"},
    "algo": {"name", "rewards"},
    "network": {"convolutions", "hidden", "activation", "bias", "shared", "normalise", "centre", "blank"},
}


@dataclass(frozen=True)
class Result:
    """A finished run. It stands for its folder wherever one is asked for."""

    path: Path | str  # text for a storage URI
    summary: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    recipe: str | Path,
    *overrides: Override,
    run_dir: str | os.PathLike[str] | None = None,
    address: str | None = None,
    quiet: bool = False,
) -> Result:
    """Train from a bundled recipe, a YAML file or a Gymnasium id.

    Overrides are written as on the command line, "stop.steps=1e6", or as mappings, {"stop.steps": 1e6}.
    """
    resolved = resolve(read_recipe(recipe), read_overrides(overrides))
    folder = RunFolder.named_after(recipe) if run_dir is None else RunFolder(run_dir)
    with folder.claimed(new=True):
        return _run(resolved, folder, address, quiet)


def resume(
    run: str | os.PathLike[str], *overrides: Override, address: str | None = None, quiet: bool = False
) -> Result:
    """Go on from a run's last checkpoint."""
    folder = RunFolder(run)
    saved, changes = folder.read_config(), read_overrides(overrides)
    for section, names in _FIXED.items():
        changed = changes.get(section, {})
        for name in names & changed.keys() if isinstance(changed, dict) else ():
            if changed[name] != saved[section][name]:
                raise MenteeError(f"{section}.{name} cannot change within a run. Start a new one with `mentee train`.")
    resolved = resolve(saved, changes)
    with folder.claimed(new=False):
        return _run(resolved, folder, address, quiet)


def _run(resolved: Resolved, folder: RunFolder, address: str | None, quiet: bool) -> Result:
    config, blueprint = resolved
    if address and config.actors.count == 0:
        raise MenteeError("actors.count=0 runs without Ray, so --address has no use. Leave one of them out.")
    if config.replay.url is not None:
        from mentee.cluster.own_redis import sign_in

        config = config.model_copy(update={"replay": sign_in(config.replay)})
    with open_display(quiet) as display:
        searched = with_searches_done(config, folder.demonstrations, address, display.say)
        if searched != config:
            # From here on `resume` finds the games, whatever goes wrong.
            folder.write_config(config := searched)
        added = folder.added_files() if config.expert.demos else []
        loaded = load_demonstrations(config, blueprint.spaces, added)
        plan = Plan(
            folder.name, folder.path, config, blueprint, loaded.chunks, loaded.tracks, folder.checkpoints, display.say
        )
        with assemble(plan, address) as team, closing(Inbox(loaded, folder, added, display.say)) as inbox:
            folder.write_config(config)
            display.say(_opening_line(plan, folder, team.layout.actors, team.layout.device))
            summary = Driver(plan, team, folder, display, inbox).run()
            summary |= {"search_steps": loaded.search_steps} if loaded.search_steps else {}
            folder.write_summary(summary)
        display.say(f"{_closing_words(summary['reason'], config, folder)}\n{describe_row(summary)}")
        if summary["steps_per_second"]:
            display.say(f"Bottleneck: {summary['bottleneck']}.")
    return Result(folder.location, summary)


def _opening_line(plan: Plan, folder: RunFolder, actors: int, device: str) -> str:
    config, steps = plan.config, sum(chunk.steps for chunk in plan.demonstrations)
    sticky = "" if config.env.sticky is None else f" (sticky actions {config.env.sticky:g})"
    expert = f", {len(plan.demonstrations)} demonstrations of {steps:,} steps in all" if steps else ""
    return (
        f"Training {config.algo.name} on {config.env.id}{sticky} into {folder.location}: "
        f"{config.env.count} environments, {actors} actors, learner on {device}{expert}."
    )


def _closing_words(reason: str, config: Config, folder: RunFolder) -> str:
    if hasattr(config.stop, reason):
        return (
            f"Reached stop.{reason}. To train on, raise or lift it: mentee resume {folder.location} stop.{reason}=null"
        )
    return f"{reason.capitalize()}, with a checkpoint. Go on with: mentee resume {folder.location}"
