"""The settings, apart from each algorithm's own. The docstring under a field is its entry in the manual."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, SerializeAsAny

from mentee.core import user_code


def _read_number(value: Any) -> Any:
    # pydantic would read true as 1.
    if isinstance(value, bool):
        raise ValueError("should be a number")
    # YAML reads 1e6 as text.
    if isinstance(value, str) and "e" in value.lower() and value[0].isdigit():
        return float(value)
    return value


def _as_list(value: Any) -> Any:
    if value is None:
        return []
    if isinstance(value, str) or callable(value):
        return [value]
    return value


def _as_wrapper(value: Any) -> Any:
    return value if isinstance(value, dict) else {"name": value}


def _auto_as_none(value: Any) -> Any:
    return None if value == "auto" else value


def _check_rising_steps(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    if not points or any(later <= earlier for (earlier, _), (later, _) in pairwise(points)):
        raise ValueError("should be [step, value] pairs with rising steps, as in [[0,0.01],[1e6,0]]")
    return points


# The sources in `expert.demos` that are not paths.
SET_PREFIX = "set:"  # the prefix of a shared set's name
EXPLORE = "explore"
MAZE_PLANNER = "my-way-home-planner"
MOUNTAIN_CAR_SCRIPT = "mountain-car-script"

# Settings of `env` that change how an episode is observed or truncated, but not what an action does.
_PRESENTATION = {"count", "size", "frame_stack", "life_ends_episode", "max_steps", "masks", "metrics", "convert_images"}
_TIMING = {"frame_skip", "sticky", "noops"}

Whole = Annotated[int, BeforeValidator(_read_number), Field(ge=0)]
"""The type of a setting that is an integer of 0 or more. It may be written as `1e6`."""
Count = Annotated[int, BeforeValidator(_read_number), Field(ge=1)]
"""The type of a setting that is an integer of 1 or more. It may be written as `1e6`."""
Positive = Annotated[float, BeforeValidator(_read_number), Field(gt=0)]
"""The type of a setting that is a float above 0, such as a learning rate."""
Weight = Annotated[float, BeforeValidator(_read_number), Field(ge=0)]
"""The type of a setting that is a float of 0 or more, such as the coefficient of a loss term."""
Fraction = Annotated[float, BeforeValidator(_read_number), Field(ge=0, le=1)]
"""The type of a setting that is a float from 0 to 1 inclusive, such as a probability."""
Code = Annotated[str, BeforeValidator(user_code.name_of)]
"""The type of a setting that may name code. A class or function that is given from Python is replaced by its name."""
Points = Annotated[list[tuple[Whole, Weight]], AfterValidator(_check_rising_steps)]
"""The type of a schedule: `[step, value]` pairs with rising steps."""

ADJUSTABLE = "adjustable"
_T = TypeVar("_T")
Adjustable = Annotated[_T, ADJUSTABLE]
"""Marks a setting that can follow a schedule, as in `rate: Adjustable[Positive]`.

Its value may change during training, so an algorithm should read it at each update.
"""


class Section(BaseModel):
    """The base class of a group of settings: an immutable pydantic model that rejects unknown keys, NaN and infinity.

    Declare each setting as a field with a default, and describe it in a docstring under the field.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class _SectionWithCode(Section):
    """A section whose settings can name the user's classes or functions.

    When pickled, it includes the objects that the user's program gave under those names, since Ray's processes could
    not import them.
    """

    @property
    def code_names(self) -> list[str]:
        """The values of the settings that may name the user's code."""
        raise NotImplementedError

    def __getstate__(self) -> dict[Any, Any]:
        return super().__getstate__() | {"code": user_code.bundle(self.code_names)}

    def __setstate__(self, state: dict[Any, Any]) -> None:
        user_code.receive(*state["code"])
        super().__setstate__(state)


class Wrapper(Section):
    """One entry of `env.wrappers`: a Gymnasium wrapper and its keyword arguments."""

    name: Code
    kwargs: dict[str, Any] = {}


class StartPosition(Section):
    """The `env.start` settings: where a ViZDoom player starts."""

    x: int
    """The x coordinate on the map."""
    y: int
    """The y coordinate on the map."""
    heading: float
    """The direction that the player faces, in degrees anticlockwise from east."""
    spread: Weight = 0
    """Each episode's heading is drawn at random within this many degrees of `heading`."""


class EnvSettings(_SectionWithCode):
    """The `env` settings: the environment, its preprocessing, and how many copies of it run."""

    id: Code
    """A Gymnasium id, or `module:Name` for an id, a class or a function. The module may be in the current folder."""
    count: Annotated[Count, Field(le=65_536)] = 8
    """The number of parallel environments, in total over all actors."""
    kwargs: dict[str, Any] = {}
    """Keyword arguments for `gymnasium.make`. For Atari: `mode`, `difficulty` and `full_action_space`."""
    wrappers: Annotated[list[Annotated[Wrapper, BeforeValidator(_as_wrapper)]], BeforeValidator(_as_list)] = []
    """Gymnasium wrappers to apply, innermost first.

    Each is a name in `gymnasium.wrappers`, `module:Class`, or `{name: ..., kwargs: {...}}`.
    """
    masks: bool | None = None
    """Action masking: whether the policy obeys the environment's action mask. By default it does if a reset has one."""
    metrics: Annotated[list[str], BeforeValidator(_as_list)] = []
    """Keys of `info` to log. Each key's last value in an episode is averaged like the score, under `info/KEY`."""
    max_steps: Count | None = None
    """A time limit for episodes, in steps. The environment's own limit still applies."""
    frame_skip: Count | None = None
    """Frame skip (action repeat): the frames that each action lasts. By default 4 for Atari and ViZDoom, else 1."""
    frame_stack: Annotated[Count, Field(le=64)] | None = None
    """Frame stacking: how many recent observations the policy sees at once. By default 4 for Atari, else 1."""
    size: tuple[Count, Count] | None = None
    """The height and width to which images are resized.

    By default 84×84 for Atari, 60×80 for ViZDoom, and 84×84 for other images over 128 pixels.
    """
    convert_images: bool = True
    """Whether a `Box` with four dimensions, or of floats from 0 to 1 or 255, may be treated as a uint8 image."""
    sticky: Fraction | None = None
    """Atari sticky actions: the probability that a frame repeats the last frame's action. The id sets the default."""
    noops: Whole | None = None
    """Atari no-op starts: each episode begins with between 1 and this many no-op frames. The default is 30."""
    life_ends_episode: bool | None = None
    """Atari episodic life: losing a life is terminal for learning. Scores still cover all lives. Off by default."""
    buttons: list[str] | None = None
    """ViZDoom: replace the scenario's actions with one action for each of these buttons."""
    living_reward: float | None = None
    """ViZDoom: replace the scenario's reward for each tic with this one."""
    start: StartPosition | None = None
    """ViZDoom: start every episode at this position, instead of where the scenario would."""

    @property
    def code_names(self) -> list[str]:
        return [self.id, *(wrapper.name for wrapper in self.wrappers)]

    def misfit(self, wanted: Self, timing: bool = True) -> str | None:
        """Explain why actions recorded under these settings cannot be replayed under `wanted`, or return None.

        Without `timing`, frame skip, sticky actions and no-ops are not compared, since a search can make up for them.
        """
        ignored = _PRESENTATION if timing else _PRESENTATION | _TIMING
        there = self.model_dump(mode="json", exclude=ignored)
        here = wanted.model_dump(mode="json", exclude=ignored)
        found = [f"env.{key} is {there[key]} there and {here[key]} here" for key in there if there[key] != here[key]]
        return f"it was recorded under other settings: {'; '.join(found)}" if found else None


class NetworkSettings(_SectionWithCode):
    """The `network` settings: the architecture of the networks, and the normalisation of their inputs."""

    encoder: Code = "plain"
    """The encoder (feature extractor) before the dense layers.

    It is `plain` convolutions, the `impala` ResNet, or your own as `module:Class`.
    """
    kwargs: dict[str, Any] = {}
    """Keyword arguments for your own encoder."""
    convolutions: list[tuple[Count, Count, Count]] = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]
    """The filters, kernel size and stride of each `plain` layer. Images under 36 pixels a side get smaller ones."""
    channels: Annotated[list[Annotated[Count, Field(le=4096)]], Field(min_length=1)] = [16, 32, 32]
    """The filters in each stage of the `impala` encoder. A stage halves the image and has two residual blocks."""
    hidden: list[Annotated[Count, Field(le=32_768)]] = [64, 64]
    """The widths of the dense (fully connected) hidden layers."""
    memory: Annotated[Whole, Field(le=8192)] = 0
    """The hidden size of a GRU after the dense layers, which makes the policy recurrent. 0 means no GRU."""
    activation: Literal["tanh", "relu"] = "tanh"
    """The activation function after each dense layer. Convolutions always use ReLU."""
    bias: bool = True
    """Whether the dense layers have biases."""
    shared: bool = False
    """Whether the policy and the value function share one network with two heads, if the algorithm allows it."""
    normalise: bool = True
    """Observation normalisation: standardise vectors by running statistics, which actors share and checkpoints keep."""
    fitted: bool = False
    """Compute those statistics once, from the demonstrations. This is the default in a run that has demonstrations."""
    differences: list[tuple[Whole, Whole]] = []
    """Pairs of indices into the observation vector, whose differences become extra inputs.

    By default the pairs are chosen from the demonstrations.
    """
    centre: bool = False
    """Subtract the running mean image from each image. Checkpoints keep that mean."""
    blank: tuple[Whole, Whole] | None = None
    """A range of image rows to hide, such as a score display.

    It runs from the first number up to the second, counted after resizing to `env.size`.
    """
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The floating-point type of the hidden layers. The heads always use float32.

    `auto` chooses bfloat16 for large networks, on hardware that supports it.
    """
    weights: str | None = None
    """Pretrained weights: a run whose last weights this one starts from. Its `network` settings become the defaults."""

    @property
    def has_user_encoder(self) -> bool:
        return self.encoder not in ("plain", "impala")

    @property
    def code_names(self) -> list[str]:
        return [self.encoder] if self.has_user_encoder else []


class AlgorithmSettings(_SectionWithCode):
    """The `algo` settings that every algorithm has. Each algorithm adds its own in a subclass."""

    name: Code
    """The algorithm: a built-in one, or your own as `module:Class`.

    With demonstrations and bounded continuous actions, the default is `td3`.
    """
    steps: Annotated[Count, Field(le=1_000_000)] = 32
    """The rollout length: the steps that each environment takes for one batch."""
    gamma: Fraction = 0.99
    """The discount factor."""
    rate: Adjustable[Positive] = 3e-4
    """The learning rate."""
    anneal: bool = False
    """Decay the learning rate linearly, so that it reaches 0 at `stop.steps` or `stop.seconds`."""
    rewards: Literal["raw", "sign", "normalised"] = "raw"
    """How rewards are transformed for learning.

    `sign` is reward clipping to -1, 0 or 1. `normalised` divides by the running standard deviation of the return.
    """

    @property
    def code_names(self) -> list[str]:
        return [self.name] if user_code.is_code(self.name) else []


class ActorSettings(Section):
    """The `actors` settings: the env runners, which step environments and collect rollouts."""

    count: Annotated[Annotated[Whole, Field(le=4096)] | None, BeforeValidator(_auto_as_none)] = None
    """The number of env runners: Ray actors that step environments.

    `auto` or `null` follows the number of free cores, and on one machine starts Ray only once the run proves long.
    0 runs without Ray.
    """
    cpus: Weight = 1
    """The CPUs reserved for each actor on a cluster. If the run started Ray itself, the actors share the cores."""
    lag: Annotated[Whole, Field(le=1024)] | None = None
    """The policy lag: how many batches old the acting policy may be.

    0 is synchronous (lock-step), 1 is pipelined, and more is asynchronous. The default is 0 on a CPU and 1 on a GPU.
    With more actors than environments, it is as much as keeps them all busy.
    """
    inference: Literal["auto", "local", "batched"] = "auto"
    """Where actions are computed: in each actor (`local`), or on the learner's device (`batched`).

    Batched inference serves all actors on the learner's node. `auto` chooses it for images on a GPU.
    """
    timeout: Positive | None = 60
    """The seconds that one step or reset may take, or a process stay frozen, before it is replaced.

    Set it to `null` when using a debugger.
    """
    wait: Positive | None = None
    """The seconds to wait for nodes or for Redis: by default 120, or 900 on an autoscaling cluster.

    Setting it tells the run to expect more nodes.
    """


class LearnerSettings(Section):
    """The `learner` settings: the hardware on which the networks are trained."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    """The device to train on. `auto` chooses a GPU, if there is one, for images or a dense layer of 256 or more."""
    threads: Count | None = None
    """The number of PyTorch threads.

    By default one for each core that no actor uses during updates, up to 8, and fewer while other programs keep
    those cores busy. A small network gets 1.
    """
    compile: Annotated[bool | None, BeforeValidator(_auto_as_none)] = None
    """Whether to compile updates on a CPU. This needs a C++ compiler, and is never done for images.

    `auto` or `null` compiles in the background, in a run that is long enough to gain. `true` compiles before the first
    update, which takes about half a minute unless the code is cached.
    """


class ExpertSettings(Section):
    """The `expert` settings: which demonstrations to use, and how to learn from them."""

    demos: Annotated[list[str], BeforeValidator(_as_list)] = []
    """The demonstrations: files, folders of them, a generator's name, `explore`, or `set:NAME` in `replay.url`."""
    episodes: Count = 14
    """How many demonstrations a generator or a search makes."""
    detours: Fraction = 0
    """The probability at each step that a generated or searched episode takes a detour, to show how to recover."""
    release: bool = True
    """Start with behavioural cloning, and fade out the expert term as the score nears the demonstrations'.

    `false` keeps the expert term fixed, as in the paper.
    """
    weight: Adjustable[Weight] = 1
    """λ, the weight of the expert term (the imitation loss).

    Without `release`, SAC and the PCL family default to 0, and learn from demonstrations through `share`.
    """
    advantage: Literal["reward", "critic", "simple"] = "simple"
    """How the expert term weights each expert action.

    `reward` uses its return, `critic` the excess of its return over the critic's value, and `simple` uses 1.
    """
    smoothing: Adjustable[Fraction] = 0
    """Label smoothing for discrete actions: the share of the expert term that is spread over all actions.

    It keeps every action's probability from falling to 0.
    """
    batch: Count = 256
    """The batch size of the expert term: the demonstration steps in each update."""
    length: Count = 64
    """With `network.memory`: the sequence length of the expert term. Each sequence starts from an empty memory."""
    share: Adjustable[Annotated[float, Field(ge=0, lt=1)]] = 0.5
    """Off-policy: the demonstration ratio, or the share of each batch that is sampled from demonstrations."""
    cache: Count = 200_000
    """The capacity of the learner's buffer of demonstrations, in steps. A larger set rotates through the buffer."""
    accuracy: tuple[Fraction, Fraction] | None = None
    """A target range for the policy's accuracy on expert actions, such as [0.6, 0.9].

    `weight` rises while the accuracy is below the range, and falls while it is above.
    """
    cloning: Whole = 0
    """The number of behavioural cloning updates (pretraining) before the first environment step."""
    cloning_rate: Positive = 1e-3
    """The initial learning rate of behavioural cloning. It decays to 0 over those updates."""
    augment: bool = False
    """Data augmentation for imitation: images are shifted by a few pixels.

    With `network.fitted`, vectors also get noise.
    """
    points: list[list[Whole]] = []
    """The indices of positions in the observation vector, from which imitation makes corrective examples.

    The first list is the robot's hand, which the first actions move. Each further list is another point.
    """
    noise: Positive = 0.3
    """With `release`: the standard deviation of continuous actions after cloning, as a share of half their range."""
    hold: Whole = 0
    """Critic warm-up: the steps for which the cloned policy is frozen, while the value function learns."""
    ramp: Whole = 0
    """The steps after `hold` over which the policy is unfrozen: it keeps a share of each update, rising from 0 to 1."""
    starts: Annotated[float, Field(ge=0, lt=1)] = 0
    """Curriculum: the share of environments that take their start states from action logs.

    Their episodes do not count towards the score.
    """
    stretch: Count = 96
    """With a `map`: how many steps of a demonstration a curriculum episode must get through."""
    progress: Weight = 0
    """With a `map`: a shaping reward for each step of progress along a demonstration.

    It is used only in training, and is on the scale of the environment's own rewards.
    """


def is_path(source: str) -> bool:
    """Whether a source in `expert.demos` is a file or a folder."""
    return source not in (EXPLORE, MAZE_PLANNER, MOUNTAIN_CAR_SCRIPT) and not source.startswith(SET_PREFIX)


class ScheduleSettings(Section):
    """The `schedule` settings: piecewise linear schedules for the settings that can change during training."""

    algo: dict[str, Points | None] = {}
    """Schedules for `algo` settings, as [step, value] pairs with linear interpolation between them.

    For example, `schedule.algo.rate=[[0,1e-3],[1e6,0]]`.
    """
    expert: dict[str, Points | None] = {}
    """Schedules for `expert` settings, in the same form."""

    def curves(self) -> dict[tuple[str, str], list[tuple[int, float]]]:
        """Return the points of each scheduled setting, keyed by its section and name."""
        return {(section, name): points for section, table in self for name, points in table.items() if points}


class MapSettings(Section):
    """The `map` settings: which addresses in a game's memory tell whether two states are the same place."""

    exact: list[Whole] = []
    """Addresses in the game's memory, such as the room and the inventory, that must match at the same place."""
    near: list[Whole] = []
    """Addresses of coordinates, which may differ a little between two states at the same place."""
    within: Weight = 2
    """How much those coordinates may differ."""
    slack: Weight | None = None
    """How much the score so far may differ between two states at the same place. By default the score is ignored."""
    dead: list[Whole] = []
    """Addresses that are non-zero while the player is dying."""
    unsafe: list[Whole] = []
    """Addresses that are non-zero when it may be too late to recover, as in a fall. No search continues from there."""

    def __bool__(self) -> bool:
        return bool(self.exact or self.near)


class SearchSettings(Section):
    """The `search` settings: the goal and the limits of a search for demonstrations."""

    score: float | None = None
    """The goal as a score: a searched episode ends when it reaches this."""
    until: tuple[Whole, float] | None = None
    """The goal as [address, value]: a searched episode ends when that memory address holds that value."""
    seconds: Positive = 1800
    """How long `explore` may search for the goal, in seconds. After that it takes its best episode."""
    cell: Positive = 8
    """The cell size of `explore` (Go-Explore): coordinates within one cell count as one place."""


class ReplaySettings(Section):
    """The `replay` settings: the replay buffer, and the Redis server that holds its data."""

    url: str | None = None
    """The URL of your own Redis server, such as `redis://host:6379/0`. By default the run starts a private one."""
    capacity: Count = 1_000_000
    """Off-policy: the size of the replay buffer, in steps. The oldest steps are dropped first."""


class CheckpointSettings(Section):
    """The `checkpoint` settings: how often a run is saved."""

    seconds: Positive = 60
    """The time between checkpoints, in seconds."""


LIMITS = ("steps", "seconds", "score", "success")  # the `stop` settings that can end a run


class StopSettings(Section):
    """The `stop` settings: when training ends."""

    steps: Count | None = None
    """Total timesteps: stop after the batch that reaches this many environment steps.

    If no limit is given, it is 1M, or 10M with images.
    """
    seconds: Positive | None = None
    """Stop after this many seconds of training, summed over resumes."""
    score: float | None = None
    """Stop when the mean score (episode return) of the last `window` episodes reaches this.

    If no limit is given, it is the reward threshold that is registered with the environment's id.
    """
    success: Fraction | None = None
    """Stop when the success rate of the last `window` episodes reaches this.

    If no limit is given, it is 0.98 for a run with demonstrations.
    """
    window: Annotated[Count, Field(le=100_000)] = 100
    """How many recent episodes the score and the success rate are averaged over."""


class EvalSettings(Section):
    """The `eval` settings: how a policy is evaluated, during training and after it."""

    greedy: bool | None = None
    """Deterministic evaluation: take the most likely action. `null` is true for off-policy algorithms, else false."""
    max_steps: Count = 100_000
    """Truncate an evaluation episode after this many steps, so that an endless one cannot hang the evaluation."""
    ceiling: float | None = None
    """Episodes that score above this are counted, but left out of the mean. It is for a game with a scoring bug."""
    every: Count | None = None
    """The evaluation interval: evaluate after every so many training steps, and at the end.

    If it is set, these evaluations decide which policy is the best.
    """
    episodes: Annotated[Count, Field(le=100_000)] = 10
    """The number of episodes in each of those evaluations."""


class WandbSettings(Section):
    """The `wandb` settings: logging to Weights & Biases."""

    project: str | None = None
    """The Weights & Biases project to send the config and the metrics to. It needs the extra `wandb`."""


class Config(Section):
    """All the settings of a run, in sections."""

    format_version: Literal[3] = 3
    """The version of the config format. A run's folder records it."""
    seed: Whole = 0
    """The random seed. It determines the initial weights, every episode and all sampling."""
    env: EnvSettings
    algo: SerializeAsAny[AlgorithmSettings]
    network: NetworkSettings = NetworkSettings()
    actors: ActorSettings = ActorSettings()
    learner: LearnerSettings = LearnerSettings()
    expert: ExpertSettings = ExpertSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    map: MapSettings = MapSettings()
    search: SearchSettings = SearchSettings()
    replay: ReplaySettings = ReplaySettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    stop: StopSettings = StopSettings()
    eval: EvalSettings = EvalSettings()
    wandb: WandbSettings = WandbSettings()

    @property
    def code_names(self) -> list[str]:
        return self.env.code_names + self.network.code_names + self.algo.code_names

    def values_of(self, section: str, name: str) -> list[float]:
        """Return the values at the points of a setting's schedule, or its one value if it has no schedule."""
        points = self.schedule.curves().get((section, name))
        return [value for _, value in points] if points else [getattr(getattr(self, section), name)]
