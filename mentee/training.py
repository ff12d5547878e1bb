"""`train` and `resume`."""

import os
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mentee.callbacks import Callback, Callbacks
from mentee.cluster.plan import Layout, Plan
from mentee.cluster.team import assemble
from mentee.config import LIMITS, Resolved, as_saved, as_stored, resolve
from mentee.core.devices import gpu_trouble
from mentee.core.errors import MenteeError, notify
from mentee.core.networks import is_large
from mentee.core.own_code import is_from_python, name_of
from mentee.core.seeds import keeping_global_generators
from mentee.core.settings import Config
from mentee.demos.inbox import Inbox
from mentee.demos.loading import load_demonstrations
from mentee.demos.making import with_searches_done
from mentee.demos.provenance import check_unchanged, fingerprints
from mentee.demos.tailoring import tailor
from mentee.display import describe_row, open_display
from mentee.driver import Driver
from mentee.inheritance import POLICY_SETTINGS, check_same_meaning, inherited_weights, with_inherited_network
from mentee.interim_evaluation import check_that_it_can_evaluate
from mentee.recipes import Override, Recipe, Tree, flatten, merge, read_overrides, read_recipe
from mentee.run_folder import RunFolder
from mentee.tracking import tracking

# A checkpoint's weights and replay would mean something else under other values of these.
_FIXED = {
    "env": {"id", "kwargs", "wrappers", "masks", "frame_skip", "frame_stack", "size", "convert_images", "buttons"},
    "algo": {"name", "rewards"},
    "network": {*POLICY_SETTINGS, "shared"},
}
_NVIDIA_DRIVER = Path("/proc/driver/nvidia")


@dataclass(frozen=True)
class Result:
    """A finished run. It stands for its folder wherever one is asked for."""

    path: Path | str  # text for a storage URI
    summary: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.path)


@keeping_global_generators()
def train(
    recipe: Recipe,
    *overrides: Override,
    run_dir: str | os.PathLike[str] | None = None,
    address: str | None = None,
    callbacks: Callback | Iterable[Callback] = (),
    quiet: bool = False,
) -> Result:
    """Train from a bundled recipe, a YAML file, a Gymnasium id, or a function that makes the environment.

    Overrides are written as on the command line, "stop.steps=1e6", or as mappings, {"stop.steps": 1e6}.
    """
    resolved, hooks = configure(recipe, overrides), Callbacks(callbacks)
    folder = RunFolder.named_after(recipe) if run_dir is None else RunFolder(run_dir)
    with folder.claimed(new=True):
        return _run(resolved, folder, address, hooks, quiet)


@keeping_global_generators()
def resume(
    run: str | os.PathLike[str],
    *overrides: Override,
    address: str | None = None,
    callbacks: Callback | Iterable[Callback] = (),
    quiet: bool = False,
) -> Result:
    """Go on from a run's last checkpoint."""
    folder = RunFolder(run)
    saved, changes = folder.read_whole_config(), read_overrides(overrides)
    _refuse_to_change_what_is_fixed(as_saved(saved), changes)
    if flatten(changes).get("expert.demos", True) in ([], None):
        changes = merge({"expert": {"cloning": 0}}, changes)
    resolved, hooks = resolve(saved, changes), Callbacks(callbacks)
    with folder.claimed(new=False):
        folder.checkpoints.repair(finished=folder.summary.exists())
        if not folder.checkpoints.exists():
            notify(f"{folder.location} was broken off before its first checkpoint, so it starts from step 0.")
            return _run(resolved, folder, address, hooks, quiet)
        manifest = folder.checkpoints.manifest()
        check_same_meaning(resolved.blueprint, manifest.blueprint, resolved.config.env.id, "The checkpoint")
        files = {} if "expert.demos" in flatten(changes) else manifest.demonstrations
        return _run(resolved, folder, address, hooks, quiet, files)


@keeping_global_generators()
def configure(recipe: Recipe, overrides: Iterable[Override]) -> Resolved:
    changes = read_overrides(overrides)
    return resolve(with_inherited_network(read_recipe(recipe), changes), changes)


def _refuse_to_change_what_is_fixed(config: Config, changes: Tree) -> None:
    """Code may have moved, or be given again from Python. Whether it still fits shows when the weights are loaded."""
    saved, movable = as_stored(config), [name for name in config.code_names if is_from_python(name)]
    for section, names in _FIXED.items():
        changed = changes.get(section, {})
        for name in names & changed.keys() if isinstance(changed, dict) else ():
            before = saved[section][name]
            if name_of(changed[name]) != before and not any(code in str(before) for code in movable):
                raise MenteeError(f"{section}.{name} cannot change within a run. Start a new one with `mentee train`.")


def _run(
    resolved: Resolved,
    folder: RunFolder,
    address: str | None,
    callbacks: Callbacks,
    quiet: bool,
    earlier_files: dict[str, str] | None = None,
) -> Result:
    """`earlier_files` are the demonstrations that it should still have."""
    config, blueprint, _ = resolved
    if address and config.actors.count == 0:
        raise MenteeError("actors.count=0 runs without Ray, so --address has no use. Leave one of them out.")
    if config.replay.url is not None:
        from mentee.cluster.own_redis import sign_in

        config = config.model_copy(update={"replay": sign_in(config.replay)})
    first_weights = {} if folder.checkpoints.exists() else inherited_weights(config, blueprint)
    with tracking(config, folder) as trackers, open_display(quiet) as display:
        callbacks.members += trackers
        searched = with_searches_done(config, folder.demonstrations, address, display.say)
        if searched != config:
            # From here on `resume` finds the games, whatever goes wrong.
            folder.write_config(config := searched)
        added = folder.added_files() if config.expert.demos else []
        loaded = load_demonstrations(config, blueprint.spaces, added, scratch=folder.path)
        check_unchanged(earlier_files or {}, files := fingerprints(config.expert.demos))
        (config, blueprint, _), choices = tailor(resolved._replace(config=config), loaded)
        plan = Plan(
            folder.name,
            folder,
            config,
            blueprint,
            loaded.chunks,
            loaded.tracks,
            folder.checkpoints,
            display.say,
            first_weights,
            loaded.teacher,
            files,
        )
        with assemble(plan, address) as team, closing(Inbox(loaded, folder, added, display.say)) as inbox:
            if config.eval.every:
                check_that_it_can_evaluate(plan)
            folder.write_config(config)
            display.say(_opening_line(plan, folder, team.layout, loaded.episodes))
            for choice in choices:
                display.say(choice)
            summary = Driver(plan, team, folder, display, inbox, callbacks).run()
            summary |= {"search_steps": loaded.search_steps} if loaded.search_steps else {}
            folder.write_summary(summary)
        display.say(f"{_closing_words(summary['reason'], folder)}\n{describe_row(summary)}")
        if "advice" in summary:
            display.say(summary["advice"])
        if summary["steps_per_second"]:
            display.say(f"Bottleneck: {summary['bottleneck']}.")
    return Result(folder.location, summary)


def _opening_line(plan: Plan, folder: RunFolder, layout: Layout, demonstrations: int) -> str:
    config, steps = plan.config, sum(plan.demonstrations.sizes)
    idle_gpu = config.learner.device == "auto" and layout.device == "cpu" and _NVIDIA_DRIVER.exists()
    trouble = gpu_trouble() if idle_gpu and is_large(plan.blueprint.spaces, config.network) else None
    sticky = "" if config.env.sticky is None else f" (sticky actions {config.env.sticky:g})"
    expert = f", {demonstrations:,} demonstrations of {steps:,} steps in all" if steps else ""
    unread = ", ".join(plan.blueprint.spaces.unread)
    return (
        f"Training {config.algo.name} on {config.env.id}{sticky} into {folder.location}: "
        f"{config.env.count} environments, {layout.actors} actors, learner on {layout.device}{expert}."
        + f" It leaves the GPU alone, since {trouble}." * bool(trouble)
        + " The policy keeps to the action masks." * plan.blueprint.spaces.masked
        + f" The policy reads no text, and so not {unread}." * bool(unread)
    )


def _closing_words(reason: str, folder: RunFolder) -> str:
    if reason in LIMITS:
        return (
            f"Reached stop.{reason}. To train on, raise or lift it: mentee resume {folder.location} stop.{reason}=null"
        )
    return f"{reason.capitalize()}, with a checkpoint. Go on with: mentee resume {folder.location}"
