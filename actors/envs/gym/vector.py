"""Makes and drives a user's vector environment: one of Gymnasium's, in any autoreset mode, or one of EnvPool's."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from mentee.actors.envs.gym.contract import MASK_METHOD, BrokenContract, Info, checked_batch_step, checked_reset
from mentee.core.errors import MenteeError
from mentee.core.spaces import VectorTraits


class Maker(NamedTuple):
    """A class or function that may make a vector environment, with the arguments of `env.kwargs`."""

    name: str
    function: Callable[..., Any]
    kwargs: dict[str, Any]

    def __call__(self, width: int, seed: int) -> Any:
        """Make the environment. A function that takes `num_envs` is given that, and `seed` too if it takes one."""
        takes = inspect.signature(self.function).parameters if takes_width(self.function) else ()
        offered = {name: value for name, value in (("num_envs", width), ("seed", seed)) if name in takes}
        return self.function(**(offered | self.kwargs))

    @property
    def has_fixed_width(self) -> bool:
        return "num_envs" in self.kwargs or not takes_width(self.function)


def takes_width(function: Callable[..., Any]) -> bool:
    """Return whether a class or function has the parameter `num_envs`, by which vector environments are sized."""
    try:
        return "num_envs" in inspect.signature(function).parameters
    except ValueError:  # compiled code may have no signature
        return False


class VectorRows:
    """The first `count` rows of a vector environment, whose return values are checked.

    One of a fixed width may have more. Those spare rows copy the first one's actions, and their results are ignored.
    """

    def __init__(self, maker: Maker, count: int, seed: int, env: Any = None) -> None:
        """Make the environment, unless `env` is what `maker` has just returned for this count and seed."""
        self._maker = maker
        self._count = count
        self._made_with: int | None = seed  # until the first reset
        self.env: Any = maker(count, seed) if env is None else env
        base = self.env.unwrapped
        self._is_pool = any(owner.__module__.startswith("envpool.") for owner in type(base).__mro__)
        self._has_sub_envs = isinstance(base, SyncVectorEnv | AsyncVectorEnv)
        try:
            self.traits = self._read_traits(seed)
        except MenteeError:
            self.close()
            raise
        self._width: int = self.env.num_envs
        self._action_type = self.env.single_action_space.dtype
        self.mask_method = self._find_mask_method()

    def reset(self, seeds: Sequence[int], options: dict[str, Any] | None = None) -> tuple[Any, Info]:
        """Begin an episode in every row. Most environments take only the first of the rows' seeds."""
        if self._is_pool:
            # EnvPool can be seeded only as it is made.
            if seeds[0] != self._made_with:
                self.env.close()
                self.env = self._maker(self._count, seeds[0])
            self._made_with = None
            return checked_reset(self.env.reset(options=options), self._maker.name)
        seed = self._padded(seeds) if self._has_sub_envs else seeds[0]
        return checked_reset(self.env.reset(seed=seed, options=options), self._maker.name)

    def reset_rows(self, seeds: Mapping[int, int | None]) -> tuple[Any, Info]:
        """Begin an episode in only these rows, each with its seed if the environment takes one for each row."""
        mask = np.zeros(self._width, bool)
        mask[list(seeds)] = True
        seed = [seeds.get(row) for row in range(self._width)] if self._has_sub_envs else None
        return checked_reset(self.env.reset(seed=seed, options={"reset_mask": mask}), self._maker.name)

    def step(self, actions: Sequence[Any]) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
        """Step every row. The observation and the info are raw, and so include any spare rows."""
        count = self._count
        returned = self.env.step(
            np.asarray(self._padded(actions) if count < self._width else actions, self._action_type)
        )
        observation, rewards, terminated, truncated, info = checked_batch_step(returned, self._width, self._maker.name)
        if count < self._width and self.traits.autoreset == "disabled":
            spare = count + np.flatnonzero((terminated | truncated)[count:])
            if len(spare):
                self.reset_rows(dict.fromkeys(spare.tolist()))
        return observation, rewards[:count], terminated[:count], truncated[:count], info

    def ending(self, info: Info, row: int) -> tuple[Any, Info]:
        """Return the last observation and info of the episode that a same-step reset has just replaced in this row."""
        if "final_obs" not in info:
            raise BrokenContract(
                f"{self._maker.name} declares the autoreset mode SAME_STEP, but ended an episode without "
                'info["final_obs"]. Give the last observations there.'
            )
        return row_of(info["final_obs"], row), info_of_row(info.get("final_info", {}), row)

    def close(self) -> None:
        # Workers may be stuck in a step, which a plain close would wait for.
        self.env.close(**({"terminate": True} if isinstance(self.env.unwrapped, AsyncVectorEnv) else {}))

    def _padded(self, values: Sequence[Any]) -> list[Any]:
        return [*values, *[values[0]] * (self._width - self._count)]

    def _read_traits(self, seed: int) -> VectorTraits:
        """Return how the environment resets and whether its width is fixed. Refuse one that cannot be trained on."""
        env, name = self.env, self._maker.name
        base = env.unwrapped
        is_fixed = self._maker.has_fixed_width
        if env.num_envs < self._count or (env.num_envs > self._count and not is_fixed):
            raise BrokenContract(f"{name} made {env.num_envs} environments, where num_envs is {self._count}.")
        if self._is_pool and base.config["seed"] != seed:
            raise BrokenContract(
                f"{name} does not pass its seed to EnvPool, so every actor would play the same episodes. Write it as "
                "`def make(num_envs, seed): return envpool.make_gymnasium(ID, num_envs=num_envs, seed=seed)`."
            )
        if base.is_async if self._is_pool else getattr(base, "batch_size", env.num_envs) != env.num_envs:
            raise BrokenContract(f"{name} steps only some of its environments at a time. Leave out its batch_size.")
        # The attribute comes first, since instances of some classes share one `metadata`.
        declared = getattr(base, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        try:
            mode = AutoresetMode(declared)
        except ValueError:
            raise BrokenContract(
                f'{name} does not say how it resets. Set its metadata["autoreset_mode"] to a '
                "gymnasium.vector.AutoresetMode."
            ) from None
        return VectorTraits(autoreset=mode.name.lower(), fixed_width=env.num_envs if is_fixed else None)

    def _find_mask_method(self) -> Callable[[], Any] | None:
        """Return a function that gives every row's action mask, if the environment or its members have that method."""
        base = self.env.unwrapped
        for owner in (self.env, base):
            if callable(method := getattr(owner, MASK_METHOD, None)):
                return method
        if self._has_sub_envs and all(base.call("has_wrapper_attr", MASK_METHOD)):
            return partial(base.call, MASK_METHOD)
        return None


def row_of(batch: Any, row: int) -> Any:
    """Return one environment's part of a batched observation, however it is nested."""
    if isinstance(batch, Mapping):
        return {key: row_of(member, row) for key, member in batch.items()}
    # Gymnasium batches a `Tuple` as a tuple of batches, and `Text` as a tuple of strings.
    if isinstance(batch, tuple) and not isinstance(batch[0], str):
        return tuple(row_of(member, row) for member in batch)
    return batch[row]


def info_of_row(info: Info, row: int) -> dict[str, Any]:
    """Return one environment's part of a batched info. Beside each key, `_key` may say which rows have it."""
    found = {}
    for key, values in info.items():
        given = info.get(f"_{key}")
        if str(key).startswith("_") or (given is not None and not given[row]):
            continue
        if isinstance(values, Mapping):
            found[key] = info_of_row(values, row)
        elif (isinstance(values, list | tuple) or np.ndim(values)) and row < len(values):
            found[key] = values[row]
    return found
