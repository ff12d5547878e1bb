"""`export`: writes a trained policy as one ONNX file."""

import logging
import os
import warnings
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np
import torch

from mentee.actors.envs.screens import make_env_as_in_training
from mentee.core.errors import MenteeError, import_extra
from mentee.core.nn.exported_policy import STATE, ExportedPolicy
from mentee.core.spaces import Spaces
from mentee.core.system.files import users_path, write_atomically
from mentee.run.trained import TrainedPolicy, open_without_env

FORMAT_VERSION = 2  # 2 takes the screens of training for Atari and ViZDoom, where 1 took Gymnasium's usual ones


def export(
    run: str | os.PathLike[str],
    file: str | os.PathLike[str],
    best: bool = False,
    sampled: bool | None = None,
    encoder: Any = None,
) -> dict[str, str]:
    """Write a run's policy as one ONNX file, which maps raw observations to the environment's actions.

    Args:
        run: The run's folder, its storage URI, or the `Result` of `train`.
        file: The file to write. Its name must end in `.onnx`.
        best: Export the run's best policy, rather than its last.
        sampled: Sample actions, rather than taking the most likely. By default the file acts as in `evaluate`.
        encoder: Your own encoder, if this program cannot import it under the name that the run knows it by.

    Returns:
        The type and shape of each of the model's inputs, by name, such as `{"observation": "float32[batch, 4]"}`.
    """
    path = users_path(file)
    if path.suffix.lower() != ".onnx":
        raise MenteeError(f"{path}: name a file that ends in .onnx.")
    import_extra("onnxscript", extra="onnx")
    trained = open_without_env(run, best, encoder)
    if sampled is None:
        sampled = not trained.config.eval.greedy
    spaces, doom_actions = _as_in_gymnasium(trained)
    exported = ExportedPolicy(trained.policy, spaces, doom_actions, sampled).eval()
    examples = exported.example_inputs(rows=2)
    renamed = {} if doom_actions is None else {"observation": "observation/screen"}
    inputs = {renamed.get(name, name): example for name, example in examples.items()}
    model = _trace_to_onnx(exported, examples, list(inputs))
    # The tracer's notes hold the paths of this machine's source files.
    for part in (*model.graph.node, *model.graph.value_info, *model.graph.input, *model.graph.output, model.graph):
        del part.metadata_props[:]
    model.metadata_props.add(key="mentee_format_version", value=str(FORMAT_VERSION))
    model.metadata_props.add(key="env", value=trained.config.env.id)
    model.metadata_props.add(key="mode", value="sampled" if sampled else "greedy")
    write_atomically(path, model.SerializeToString())
    return {name: _describe_input(example) for name, example in inputs.items()}


def _describe_input(example: torch.Tensor) -> str:
    shape = ", ".join(["batch", *map(str, example.shape[1:])])
    return f"{example.numpy().dtype}[{shape}]"


def _as_in_gymnasium(trained: TrainedPolicy) -> tuple[Spaces, np.ndarray | None]:
    """Return the spaces that `Agent.make_env` has and, for ViZDoom, its action for each of the policy's.

    They differ from those of training for Atari and ViZDoom, which Mentee steps without Gymnasium.
    """
    spaces = trained.spaces
    settings = trained.config.env
    if all(image.native_shape for image in spaces.images):
        return spaces, None
    with make_env_as_in_training(settings) as env:
        screen = env.observation_space
    doom_actions = None
    if isinstance(screen, gymnasium.spaces.Dict):
        from mentee.actors.envs.vizdoom import gymnasium_actions

        screen = screen["screen"]
        doom_actions = np.array(gymnasium_actions(settings))
    image = spaces.images[0].model_copy(update={"native_shape": screen.shape})
    return spaces.model_copy(update={"images": (image,)}), doom_actions


def _trace_to_onnx(exported: ExportedPolicy, inputs: dict[str, torch.Tensor], names: list[str]) -> Any:
    with ExitStack() as quiet:
        # The exporter warns about its own insides, and about libraries that it has no need of here.
        quiet.enter_context(warnings.catch_warnings(action="ignore"))
        quiet.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        batch = torch.export.Dim("batch")
        try:
            program = torch.onnx.export(
                exported,
                kwargs={"inputs": inputs},
                input_names=names,
                output_names=["action", "next_state"] if STATE in inputs else ["action"],
                dynamic_shapes={"inputs": {name: {0: batch} for name in inputs}},
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise MenteeError(f"ONNX cannot express this network: {str(error.__cause__ or error)[:1000]}") from None
    assert program
    return program.model_proto
