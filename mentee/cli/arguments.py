"""Arguments that several commands take."""

from typing import Annotated

import typer

RecipeName = Annotated[str, typer.Argument(help="A bundled recipe, a YAML file, or a Gymnasium id (module:Id too).")]
RunArgument = Annotated[str, typer.Argument(help="The run's folder.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(help="Settings, such as algo.name=acktr.", metavar="[KEY=VALUE]...")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
