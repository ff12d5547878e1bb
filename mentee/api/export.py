"""`export`: a trained policy as one ONNX file."""

import logging
import os
import warnings
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np
import torch

from mentee.actors.envs.screens import as_in_training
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
    """The file acts as `evaluate` does, unless `sampled` says otherwise. Returns each input's type and shape."""
    if (path := users_path(file)).suffix.lower() != ".onnx":
        raise MenteeError(f"{path}: name a file that ends in .onnx.")
    import_extra("onnxscript", extra="onnx")
    trained = open_without_env(run, best, encoder)
    sampled = not trained.config.eval.greedy if sampled is None else sampled
    spaces, doom_actions = _as_in_gymnasium(trained)
    exported = ExportedPolicy(trained.policy, spaces, doom_actions, sampled).eval()
    examples = exported.example_inputs(rows=2)
    renamed = {} if doom_actions is None else {"observation": "observation/screen"}
    inputs = {renamed.get(name, name): example for name, example in examples.items()}
    model = _traced(exported, examples, list(inputs))
    # The tracer's notes hold the paths of this machine's source files.
    for part in (*model.graph.node, *model.graph.value_info, *model.graph.input, *model.graph.output, model.graph):
        del part.metadata_props[:]
    model.metadata_props.add(key="mentee_format_version", value=str(FORMAT_VERSION))
    model.metadata_props.add(key="env", value=trained.config.env.id)
    model.metadata_props.add(key="mode", value="sampled" if sampled else "greedy")
    write_atomically(path, model.SerializeToString())
    return {name: f"{row.numpy().dtype}{['batch', *row.shape[1:]]}".replace("'", "") for name, row in inputs.items()}


def _as_in_gymnasium(trained: TrainedPolicy) -> tuple[Spaces, np.ndarray | None]:
    """Mentee steps Atari and ViZDoom itself. The file is for the screens and actions of `Agent.make_env`."""
    spaces, settings = trained.spaces, trained.config.env
    if all(image.native_shape for image in spaces.images):
        return spaces, None
    with as_in_training(settings) as env:
        screen, translation = env.observation_space, None
    if isinstance(screen, gymnasium.spaces.Dict):
        from mentee.actors.envs.vizdoom import gymnasium_actions

        screen, translation = screen["screen"], np.array(gymnasium_actions(settings))
    image = spaces.images[0].model_copy(update={"native_shape": screen.shape})
    return spaces.model_copy(update={"images": (image,)}), translation


def _traced(exported: ExportedPolicy, inputs: dict[str, torch.Tensor], names: list[str]) -> Any:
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
                output_names=["action", "next_state"][: 1 + (STATE in inputs)],
                dynamic_shapes={"inputs": {name: {0: batch} for name in inputs}},
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise MenteeError(f"ONNX cannot express this network: {str(error.__cause__ or error)[:1000]}") from None
    assert program
    return program.model_proto
