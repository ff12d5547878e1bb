"""An exported policy, as a program without Mentee would use it."""

import numpy as np
import onnxruntime

import mentee


class Exported:
    def __init__(self, path):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options)
        self._inputs = {given.name: given for given in self._session.get_inputs()}
        self.reset()

    def reset(self):
        self._state = {"state": np.zeros((1, self._inputs["state"].shape[1]), "f")} if "state" in self._inputs else {}

    def act(self, observation, mask=None):
        feed = dict(self._state)
        for name in self._inputs.keys() - feed.keys():
            value = mask if name == "action_mask" else observation
            for key in name.split("/")[1:]:
                value = value[int(key) if isinstance(value, tuple) else key]
            dtype = self._inputs[name].type.removeprefix("tensor(").removesuffix(")").replace("float", "float32")
            feed[name] = np.asarray(value, dtype)[None]
        actions, *state = self._session.run(None, feed)
        self._state = dict(zip(self._state, state, strict=True))
        return actions[0]


def assert_export_acts_as_load_does(run, env, file, episodes=2, steps=5):
    mentee.export(run, file, sampled=False)
    agent, exported, seen = mentee.load(run, greedy=True), Exported(file), []
    for seed in range(episodes):
        observation, info = env.reset(seed=seed)
        agent.reset()
        exported.reset()
        for _ in range(steps):
            action, ported = (actor.act(observation, mask=info.get("action_mask")) for actor in (agent, exported))
            np.testing.assert_allclose(ported, action, atol=1e-4)
            observation, *_, info = env.step(ported)
            seen.append(action)
    return seen
