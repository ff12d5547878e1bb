"""`train` and `resume`, and `start` and `restore`, which open the same runs for stepping."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from mentee.cluster.backend import Backend
from mentee.cluster.local import local_backend
from mentee.cluster.quick_start import QuickStart, starts_without_ray
from mentee.cluster.ray.session import has_cluster, ray_session
from mentee.cluster.resources import Resources
from mentee.cluster.spec import RunSpec
from mentee.config.recipes import Override, Recipe, Tree, flatten, merge, read_overrides, read_recipe
from mentee.config.resolve import Resolved, apply_defaults, resolve
from mentee.config.stored import from_stored, to_stored
from mentee.core.errors import MenteeError, notify
from mentee.core.nn.encoders import is_large
from mentee.core.seeds import SeparateGenerators, keeping_global_generators
from mentee.core.settings import LIMITS, Config
from mentee.core.system.devices import gpu_trouble
from mentee.core.user_code import is_from_python, name_of
from mentee.demos.analysis import apply_demo_defaults
from mentee.demos.copies import copy_into_run
from mentee.demos.create.generate import Source, run_searches
from mentee.demos.dataset import DemoDataset, load_dataset
from mentee.demos.provenance import check_unchanged, fingerprints
from mentee.demos.watcher import DemoWatcher
from mentee.run.callbacks import Callback, Callbacks
from mentee.run.display import Display, describe_row, open_display
from mentee.run.evaluation import check_can_evaluate
from mentee.run.folder import RunFolder
from mentee.run.pretrained import POLICY_SETTINGS, check_same_meaning, pretrained_weights, with_pretrained_network
from mentee.run.run import Result, Run
from mentee.run.wandb import tracking

# A checkpoint's weights and replay would mean something else under other values of these.
_FIXED = {
    "env": {"id", "kwargs", "wrappers", "masks", "frame_skip", "frame_stack", "size", "convert_images", "buttons"},
    "algo": {"name", "rewards"},
    "network": {*POLICY_SETTINGS, "shared"},
}
_NVIDIA_DRIVER = Path("/proc/driver/nvidia")


def train(
    recipe: Recipe,
    *overrides: Override,
    run_dir: str | os.PathLike[str] | None = None,
    address: str | None = None,
    callbacks: Callback | Iterable[Callback] = (),
    quiet: bool = False,
) -> Result:
    """Train a new run until it reaches a limit or is stopped.

    Args:
        recipe: A bundled recipe, a YAML file, a Gymnasium id, or a function that makes the environment.
        *overrides: Settings, as on the command line (`"stop.steps=1e6"`) or as mappings (`{"stop.steps": 1e6}`).
        run_dir: The run's folder, or a storage URI. By default a new folder under `runs/`.
        address: A running Ray cluster. By default the run starts a Ray of its own, once it needs one.
        callbacks: One `Callback`, or several.
        quiet: Print no progress.

    Returns:
        The run's folder and its summary.
    """
    with start(recipe, *overrides, run_dir=run_dir, address=address, callbacks=callbacks, quiet=quiet) as run:
        return run.train()


def resume(
    run: str | os.PathLike[str],
    *overrides: Override,
    address: str | None = None,
    callbacks: Callback | Iterable[Callback] = (),
    quiet: bool = False,
) -> Result:
    """Continue a run from its last checkpoint, until it reaches a limit or is stopped.

    Args:
        run: The run's folder, its storage URI, or the `Result` of `train`.
        *overrides: Settings to change, such as `"stop.steps=2e6"`. Those that define the environment, the algorithm
            and the network's shape cannot change.
        address: A running Ray cluster. By default the run starts a Ray of its own, once it needs one.
        callbacks: One `Callback`, or several.
        quiet: Print no progress.

    Returns:
        The run's folder and its summary.
    """
    with restore(run, *overrides, address=address, callbacks=callbacks, quiet=quiet) as restored:
        return restored.train()


@contextmanager
def start(
    recipe: Recipe,
    *overrides: Override,
    run_dir: str | os.PathLike[str] | None = None,
    address: str | None = None,
    callbacks: Callback | Iterable[Callback] = (),
    quiet: bool = False,
) -> Iterator[Run]:
    """Open a new run in a `with` block, to step through its training yourself.

    Args:
        recipe: A bundled recipe, a YAML file, a Gymnasium id, or a function that makes the environment.
        *overrides: Settings, as on the command line (`"stop.steps=1e6"`) or as mappings (`{"stop.steps": 1e6}`).
        run_dir: The run's folder, or a storage URI. By default a new folder under `runs/`.
        address: A running Ray cluster. By default the run starts a Ray of its own, once it needs one.
        callbacks: One `Callback`, or several.
        quiet: Print no progress.

    Yields:
        The open run. Leaving the block stops it, with a checkpoint.
    """
    resolved = configure(recipe, overrides)
    hooks = Callbacks(callbacks)
    folder = RunFolder.named_after(recipe) if run_dir is None else RunFolder(run_dir)
    with folder.claimed(new=True), _open_run(resolved, folder, address, hooks, quiet, earlier_files={}) as run:
        yield run


@contextmanager
def restore(
    run: str | os.PathLike[str],
    *overrides: Override,
    address: str | None = None,
    callbacks: Callback | Iterable[Callback] = (),
    quiet: bool = False,
) -> Iterator[Run]:
    """Open a run at its last checkpoint in a `with` block, to step through its training yourself.

    Args:
        run: The run's folder, its storage URI, or the `Result` of `train`.
        *overrides: Settings to change, as for `resume`.
        address: A running Ray cluster. By default the run starts a Ray of its own, once it needs one.
        callbacks: One `Callback`, or several.
        quiet: Print no progress.

    Yields:
        The open run. Leaving the block stops it, with a checkpoint.
    """
    folder = RunFolder(run)
    saved = folder.read_whole_config()
    changes = read_overrides(overrides)
    _refuse_to_change_what_is_fixed(from_stored(saved), changes)
    changed = flatten(changes)
    if "expert.demos" in changed and changed["expert.demos"] in ([], None):
        # Without demonstrations there is nothing to clone.
        changes = merge({"expert": {"cloning": 0}}, changes)
    with SeparateGenerators():
        resolved = resolve(saved, changes)
    hooks = Callbacks(callbacks)
    with folder.claimed(new=False):
        folder.checkpoints.repair(finished=folder.summary.exists())
        earlier_files = {}
        if folder.checkpoints.exists():
            manifest = folder.checkpoints.manifest()
            check_same_meaning(resolved.policy_spec, manifest.policy_spec, resolved.config.env.id, "The checkpoint")
            if "expert.demos" not in changed:
                earlier_files = manifest.demonstrations
        else:
            notify(f"{folder.location} was broken off before its first checkpoint, so it starts from step 0.")
        with _open_run(resolved, folder, address, hooks, quiet, earlier_files) as restored:
            yield restored


@keeping_global_generators()
def configure(recipe: Recipe, overrides: Iterable[Override]) -> Resolved:
    """Resolve the settings of a new run."""
    changes = read_overrides(overrides)
    return resolve(with_pretrained_network(read_recipe(recipe), changes), changes)


def _refuse_to_change_what_is_fixed(config: Config, changes: Tree) -> None:
    """Raise if `changes` alters a setting in `_FIXED`, other than one that names code which was given from Python.

    Such code may have moved, or be given again. Whether it still fits shows when the weights are loaded.
    """
    saved = to_stored(config)
    movable = [name for name in config.code_names if is_from_python(name)]
    for section, names in _FIXED.items():
        changed = changes.get(section, {})
        if not isinstance(changed, dict):
            continue
        for name in names & changed.keys():
            before = saved[section][name]
            if name_of(changed[name]) != before and not any(code in str(before) for code in movable):
                raise MenteeError(f"{section}.{name} cannot change within a run. Start a new one with `mentee train`.")


@contextmanager
def _open_run(
    resolved: Resolved,
    folder: RunFolder,
    address: str | None,
    callbacks: Callbacks,
    quiet: bool,
    earlier_files: dict[str, str],
) -> Iterator[Run]:
    """Load the demonstrations and start the backend. `earlier_files` are demonstrations that must not have changed."""
    if address and resolved.config.actors.count == 0:
        raise MenteeError("actors.count=0 runs without Ray, so --address has no use. Leave one of them out.")
    generators = SeparateGenerators()
    with ExitStack() as stack:
        with generators:
            redis_url = _signed_in(resolved.config.replay.url)
            pretrained = (
                {} if folder.checkpoints.exists() else pretrained_weights(resolved.config, resolved.policy_spec)
            )
            callbacks.members += stack.enter_context(tracking(resolved.config, folder))
            display = stack.enter_context(open_display(quiet))

            resolved, dataset = _load_demonstrations(resolved, folder, address, display)
            demo_files = fingerprints(resolved.config.expert.demos)
            check_unchanged(earlier_files, demo_files)
            (config, policy_spec, _), findings = apply_demo_defaults(resolved, dataset)
            spec = RunSpec(
                name=folder.name,
                folder=folder,
                config=config,
                policy_spec=policy_spec,
                checkpoints=folder.checkpoints,
                announce=display.say,
                redis_url=redis_url,
                pretrained=pretrained,
                demonstrations=dataset.chunks,
                trajectories=dataset.trajectories,
                teacher=dataset.teacher,
                demo_files=demo_files,
            )

            backend = stack.enter_context(_open_backend(spec, folder, address))
            watcher = stack.enter_context(
                closing(DemoWatcher(dataset, folder, backend.add_demonstrations, display.say))
            )
            if config.eval.every:
                check_can_evaluate(spec)
            folder.write_config(config, copy_into_run(config.expert.demos, folder))
        for line in (_opening_line(spec, folder, backend.resources, dataset.episodes), *findings):
            display.say(line)
        with Run(spec, backend, folder, display, callbacks, generators, watcher.poll, dataset.search_steps) as run:
            yield run
        for line in _closing_lines(run.stop()):
            display.say(line)


def _load_demonstrations(
    resolved: Resolved, folder: RunFolder, address: str | None, display: Display
) -> tuple[Resolved, DemoDataset]:
    """Run any searches and load the dataset. The returned settings name searched episodes in place of their sources."""
    sources = run_searches(resolved.config, folder.demonstrations, address, display.say)
    names = [source.name for source in sources]
    if names != resolved.config.expert.demos:
        resolved = apply_defaults(resolved.request.with_sources(names))
        # From here on `resume` need not search again, whatever goes wrong.
        folder.write_config(resolved.config, copy_into_run(names, folder))
    if sources:
        sources += [Source(str(file)) for file in folder.added_files()]
    return resolved, load_dataset(resolved.config, resolved.policy_spec.spaces, sources, scratch=folder.path)


def _open_backend(spec: RunSpec, folder: RunFolder, address: str | None) -> AbstractContextManager[Backend]:
    if spec.config.actors.count == 0:
        return local_backend(spec)
    if not has_cluster(address) and starts_without_ray(spec):
        return closing(QuickStart(spec, partial(_open_ray, spec, None), partial(folder.write_checkpoint, spec)))
    return _open_ray(spec, address)


@contextmanager
def _open_ray(spec: RunSpec, address: str | None) -> Iterator[Backend]:
    with ray_session(spec, address) as session:
        # Only now: Ray takes a while to import, and reads the session's settings as it does.
        from mentee.cluster.ray.backend import ray_backend

        with ray_backend(spec, session) as backend:
            yield backend


def _opening_line(spec: RunSpec, folder: RunFolder, resources: Resources, demonstrations: int) -> str:
    config = spec.config
    spaces = spec.policy_spec.spaces
    sticky = "" if config.env.sticky is None else f" (sticky actions {config.env.sticky:g})"
    steps = sum(spec.demonstrations.sizes)
    expert = f", {demonstrations:,} demonstrations of {steps:,} steps in all" if steps else ""
    sentences = [
        f"Training {config.algo.name} on {config.env.id}{sticky} into {folder.location}: "
        f"{config.env.count} environments, {resources.actors} actors, learner on {resources.device}{expert}."
    ]
    gpu_is_idle = config.learner.device == "auto" and resources.device == "cpu" and _NVIDIA_DRIVER.exists()
    if gpu_is_idle and is_large(spaces, config.network) and (trouble := gpu_trouble()):
        sentences.append(f"It leaves the GPU alone, since {trouble}.")
    if spaces.masked:
        sentences.append("The policy keeps to the action masks.")
    if spaces.unread:
        sentences.append(f"The policy reads no text, and so not {', '.join(spaces.unread)}.")
    return " ".join(sentences)


def _closing_lines(result: Result) -> Iterator[str]:
    summary = result.summary
    reason = summary["reason"]
    if reason in LIMITS:
        yield f"Reached stop.{reason}. To train on, raise or lift it: mentee resume {result.path} stop.{reason}=null"
    else:
        yield f"{reason.capitalize()}, with a checkpoint. Go on with: mentee resume {result.path}"
    yield describe_row(summary)
    if "advice" in summary:
        yield summary["advice"]
    if summary["steps_per_second"]:
        yield f"Bottleneck: {summary['bottleneck']}."


def _signed_in(redis_url: str | None) -> str | None:
    if redis_url is None:
        return None
    # Importing the Redis client would slow the start of every run that has no use for it.
    from mentee.replay.store.credentials import sign_in

    return sign_in(redis_url)
