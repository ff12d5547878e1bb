"""The `mentee demos` commands. Each imports what it needs, so that `--help` is instant."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from mentee.cli.arguments import AsJson, Overrides, RecipeName, RunArgument
from mentee.core import run_files
from mentee.core.errors import MenteeError
from mentee.core.system.files import users_path

demos = typer.Typer(help="Look at, convert, record, make and add demonstrations.", no_args_is_help=True)

SourceArgument = Annotated[Path, typer.Argument(help="A demonstration file, a Minari dataset, or a folder of them.")]
TargetArgument = Annotated[
    Path, typer.Argument(help="A new .json action log, .npz file, or Minari dataset such as games-v0.")
]
say = partial(print, flush=True)
_MOST_EPISODES_LISTED = 10_000


@demos.command()
def info(
    file: SourceArgument,
    env: Annotated[str | None, typer.Option(help="An id or a recipe: also say whether the file fits it.")] = None,
    as_json: AsJson = False,
    check: Annotated[bool, typer.Option("--check", help="Exit with 1 if it does not fit --env.")] = False,
) -> None:
    """Show a file's episodes. An action log is played, and its scores are checked."""
    from mentee.demos.info import inspect

    if check and not env:
        raise MenteeError("--check needs --env, the id or recipe that the file should fit.")
    facts = inspect(file, env)
    print(json.dumps(facts) if as_json else "\n".join(_info_lines(facts, env)))
    if check and facts["misfits"]:
        raise typer.Exit(1)


def _info_lines(facts: dict[str, Any], env: str | None) -> Iterator[str]:
    listed = islice(zip(facts["steps"], facts["scores"], strict=True), _MOST_EPISODES_LISTED)
    for number, (steps, score) in enumerate(listed, 1):
        outcome = "no rewards" if score is None else f"score {score:,g}"
        yield f"Episode {number}: {steps:,} steps, {outcome}"
    if facts["episodes"] > _MOST_EPISODES_LISTED:
        yield f"There are {facts['episodes']:,} episodes in all, which --json lists."
    if env:
        yield from facts["misfits"] or [f"It fits {env}."]


@demos.command()
def convert(
    file: Annotated[Path, typer.Argument(help="A demonstration file, or a Minari dataset.")],
    target: TargetArgument,
    env: Annotated[
        str | None, typer.Option(help="An id or a recipe: the environment, and the size of its frames.")
    ] = None,
) -> None:
    """Write demonstrations in another format."""
    from mentee.demos.convert import convert as convert_file

    convert_file(users_path(file), users_path(target), env)
    print(f"Wrote {target}.")


@demos.command()
def record(
    recipe: RecipeName,
    file: Annotated[Path, typer.Argument(help="A .json action log. If it exists, episodes are added to it.")],
    overrides: Overrides = None,
    start: Annotated[Path | None, typer.Option("--from", help="Begin where this log ends, as at a gap.")] = None,
    keys: Annotated[str | None, typer.Option(help="One for each action, as in none,left,right,up+space.")] = None,
    speed: Annotated[float, typer.Option(help="Times the environment's own pace.")] = 1,
) -> None:
    """Play in a window, with the keyboard."""
    from mentee.config.recipes import read_overrides, read_recipe
    from mentee.config.resolve import resolve
    from mentee.demos.create.record import record as record_episodes

    config = resolve(read_recipe(recipe), read_overrides(overrides or [])).config
    start_log = users_path(start) if start else None
    record_episodes(config, users_path(file), start_log, keys, speed, say)


@demos.command()
def generate(
    recipe: Annotated[str, typer.Argument(help="A recipe or an id, or the folder of a trained run.")],
    file: TargetArgument,
    overrides: Overrides = None,
    episodes: Annotated[int | None, typer.Option(help="Short for expert.episodes.")] = None,
    least: Annotated[float | None, typer.Option(help="From a run: drop the episodes below this score.")] = None,
    address: Annotated[str | None, typer.Option(help="A Ray cluster to search on.")] = None,
) -> None:
    """Make demonstrations with a trained run, a search or a script."""
    from mentee.config.recipes import bundled, read_overrides, read_recipe
    from mentee.config.resolve import resolve
    from mentee.demos.create.generate import generate_file, generate_from_run
    from mentee.run.trained import open_trained

    changes = list(overrides or [])
    if episodes is not None:
        changes.append(f"expert.episodes={episodes}")
    is_run = recipe not in bundled() and ("://" in recipe or (users_path(recipe) / run_files.CONFIG).exists())
    if is_run:
        log = generate_from_run(open_trained(recipe, changes), users_path(file), least)
    elif least is not None:
        raise MenteeError(f"--least is for the episodes of a trained run, and {recipe} is not a run's folder.")
    else:
        config, policy_spec, _ = resolve(read_recipe(recipe), read_overrides(changes))
        log = generate_file(config, policy_spec.spaces, users_path(file), address, say)
    steps = sum(len(episode.actions) for episode in log.games)
    print(f"Wrote {len(log.games)} episodes, {steps:,} steps in all, to {file}.")


@demos.command()
def add(
    target: Annotated[str, typer.Argument(help="A run's folder, or set:NAME.")],
    file: SourceArgument,
    url: Annotated[str | None, typer.Option(help="The Redis that holds the set.")] = None,
) -> None:
    """Give more demonstrations to a run while it trains, or to a set that runs share."""
    from mentee.core.settings import SET_PREFIX
    from mentee.demos.add import add_to_run, add_to_set

    if target.startswith(SET_PREFIX):
        print(f"{target} now holds {add_to_set(target, file, url)} files.")
    else:
        print(f"Added {add_to_run(target, file)} episodes to {target}.")


@demos.command()
def gaps(
    run: RunArgument,
    folder: Annotated[Path, typer.Argument(help="A new folder, for pictures and saved states.")],
    overrides: Overrides = None,
    episodes: Annotated[int, typer.Option(min=1, max=10_000, help="Whole episodes to play.")] = 20,
) -> None:
    """Find where a run needs more demonstrations."""
    from mentee.demos.gaps import report_gaps
    from mentee.run.trained import open_trained

    found = report_gaps(open_trained(run, overrides or []), users_path(folder), episodes)
    for rank, gap in enumerate(found, 1):
        files = ", ".join(str(folder / gap[kind]) for kind in ("picture", "start") if kind in gap)
        where = f"as at step {gap['step']:,}, score {gap['score']:,g}"
        print(f"{rank}. {gap['games']} of {episodes} episodes, {where}: {files}")
    if found:
        print("Play on from one with `mentee demos record --from`.")
    else:
        print("No episode left the demonstrations.")
