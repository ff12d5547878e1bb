"""The command line. Each command imports what it needs, so that `--help` is instant."""

import faulthandler
import gc
import json
import os
import sys
import traceback
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

import mentee
from mentee.cli.arguments import AsJson, Overrides, RecipeName, RunArgument
from mentee.cli.demos import demos
from mentee.core.errors import MenteeError
from mentee.run.display import figure

if TYPE_CHECKING:
    from mentee.run.run import Result

app = typer.Typer(
    help="Reinforcement learning from demonstrations and experience, on one machine or a Ray cluster.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(demos, name="demos")

Address = Annotated[str | None, typer.Option(help="A running Ray cluster. By default the run starts its own Ray.")]
LiveRun = Annotated[str, typer.Argument(help="The run's folder or, with --address, its name.", metavar="RUN")]
RunAddress = Annotated[str | None, typer.Option("--address", help="The Ray cluster on which the run trains.")]
RunDir = Annotated[str | None, typer.Option(help="By default a new folder under runs/.")]
Best = Annotated[bool, typer.Option("--best", help="Take the best policy of the run, in place of its last.")]

# The exit status of a run that a signal ended: 128 plus the signal's number, as in a shell.
_SIGNAL_STATUSES = {"interrupted": 130, "terminated": 143, "hung up": 129}


@app.command()
def train(
    recipe: RecipeName,
    overrides: Overrides = None,
    run_dir: RunDir = None,
    address: Address = None,
) -> None:
    """Train an agent."""
    _exit_with(mentee.train(recipe, *(overrides or []), run_dir=run_dir, address=address))


@app.command()
def resume(run: RunArgument, overrides: Overrides = None, address: Address = None) -> None:
    """Go on from a run's last checkpoint."""
    _exit_with(mentee.resume(run, *(overrides or []), address=address))


@app.command()
def status(run: LiveRun, address: RunAddress = None, as_json: AsJson = False) -> None:
    """Show how a run is doing."""
    from mentee.api.operate import describe_status

    facts = mentee.status(run, address)
    print(json.dumps(facts) if as_json else describe_status(facts))


@app.command()
def scale(
    run: LiveRun,
    actors: Annotated[int, typer.Argument(help="How many actors it should have.", metavar="N")],
    address: RunAddress = None,
) -> None:
    """Change a live run's number of actors."""
    from mentee.api.operate import describe_status

    print(describe_status(mentee.scale(run, actors, address)))


@app.command()
def stop(run: LiveRun, address: RunAddress = None) -> None:
    """End a live run, with a checkpoint."""
    print(f"Stopped {run}." if mentee.stop(run, address) else f"{run} is not training.")


@app.command("eval")
def evaluate(
    run: RunArgument,
    overrides: Overrides = None,
    episodes: Annotated[int, typer.Option(help="Whole episodes to play.")] = 100,
    best: Best = False,
    video: Annotated[str | None, typer.Option(help="An .mp4 or .webm file, for the first episode.")] = None,
    as_json: AsJson = False,
) -> None:
    """Score a run's last checkpoint."""
    result = mentee.evaluate(run, *(overrides or []), episodes=episodes, best=best, video=video)
    print(json.dumps(result) if as_json else "\n".join(_evaluation_lines(result)))


def _evaluation_lines(result: dict[str, Any]) -> Iterator[str]:
    scores = result["scores"]
    sticky = "" if result["sticky"] is None else f", sticky actions {result['sticky']:g}"
    left_out = f" The mean leaves out {result['over_ceiling']} above eval.ceiling." if "over_ceiling" in result else ""
    yield (
        f"Mean score {figure(result['mean'])} over {len(scores)} episodes of {result['env']}, "
        f"from {figure(min(scores))} to {figure(max(scores))} ({result['mode']} actions{sticky}).{left_out}"
    )
    if "cut" in result:
        yield f"{result['cut']} of the episodes had not ended when eval.max_steps cut them."
    if "success" in result:
        yield f"{result['success']:.0%} of the episodes succeeded."
    if "demos/score" in result:
        succeeding = f", and {result['demos/success']:.0%} of them succeed" if "demos/success" in result else ""
        yield f"The demonstrations average {figure(result['demos/score'])}{succeeding}."


@app.command()
def export(
    run: RunArgument,
    file: Annotated[str, typer.Argument(help="An .onnx file.")],
    best: Best = False,
    sampled: Annotated[
        bool | None,
        typer.Option("--sampled/--greedy", help="Draw actions, or take the most likely. By default as eval."),
    ] = None,
) -> None:
    """Write a run's policy as ONNX, from raw observations to the environment's actions."""
    inputs = mentee.export(run, file, best, sampled)
    listed = "; ".join(f"{name}, {kind}" for name, kind in inputs.items())
    print(f"Wrote {file}. Its inputs: {listed}.")
    command = f"mentee eval {run}"
    if sampled is not None:
        command += " eval.greedy=false" if sampled else " eval.greedy=true"
    if best:
        command += " --best"
    print(f"For its score: {command}")


@app.command()
def report(
    runs: Annotated[list[str], typer.Argument(help="Runs, or folders of runs such as a sweep's.", metavar="RUN...")],
    output: Annotated[str, typer.Option("--output", "-o", help="The page to write.")] = "report.html",
) -> None:
    """Compare runs on one HTML page."""
    print(f"Wrote {mentee.report(*runs, output=output)}.")


@app.command()
def sweep(
    recipe: RecipeName,
    overrides: Annotated[list[str], typer.Argument(help="Such as seed=0,1,2.", metavar="KEY=A,B,C...")],
    run_dir: RunDir = None,
    address: Address = None,
    parallel: Annotated[int | None, typer.Option(min=1, help="Runs at once. By default as many as fit.")] = None,
    gpus: Annotated[float, typer.Option(min=0, max=1, help="For each run, such as 1 or 0.25.")] = 0,
) -> None:
    """Train a run for each combination of values. With the same --run-dir, it goes on."""
    done = mentee.sweep(recipe, *overrides, run_dir=run_dir, address=address, parallel=parallel, gpus=gpus)
    if done.unfinished:
        print(f"{len(done.unfinished)} runs are unfinished. To go on, repeat the command with --run-dir {done.path}")
        raise typer.Exit(_SIGNAL_STATUSES["interrupted"])
    # The path is text if it is a storage URI. The page then goes into the working folder.
    page = "report.html" if isinstance(done.path, str) else done.path / "report.html"
    print(f"Wrote {mentee.report(done, output=page)}.")


@app.command()
def recipes() -> None:
    """List the bundled recipes."""
    from mentee.config.recipes import bundled

    for name, text in bundled().items():
        print(f"{name:<24} {text.splitlines()[0].removeprefix('# ')}")


def _exit_with(result: Result) -> None:
    raise typer.Exit(_SIGNAL_STATUSES.get(result.summary["reason"], 0))


def run_command(arguments: list[str]) -> None:
    """Run one command, and print a `MenteeError` without its traceback. This always raises SystemExit."""
    try:
        app(arguments, prog_name="mentee")
    except MenteeError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)


def _freeze_while_importing(phase: str, _: object) -> None:
    """A callback that leaves the garbage collector nothing to go through during an import, whose objects all stay."""
    callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe()))
    if phase == "start" and "_find_and_load" in callers:
        gc.freeze()


def main() -> None:
    """The entry point of the `mentee` program."""
    # PyTorch's import leaves a great many objects, which frequent collections would go through again and again.
    gc.set_threshold(100_000)
    gc.callbacks.append(_freeze_while_importing)
    # The threads of NumPy's and OpenCV's BLAS otherwise spin from their import on, on cores that Ray's start needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    # An environment that crashes in this process should leave a traceback.
    faulthandler.enable()
    try:
        run_command(sys.argv[1:])
    finally:
        # Frozen objects are not collected at exit, which saves time. But Triton would print a list of them as leaks.
        if "triton" in sys.modules:
            gc.unfreeze()
        else:
            gc.freeze()
