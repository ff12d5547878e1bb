"""Every setting that is not one algorithm's own. The docstring under a field is its entry in the manual."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, SerializeAsAny

from mentee.core import user_code


def _read_number(value: Any) -> Any:
    # YAML takes 1e6 for text, and pydantic would take true for 1.
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return float(value) if isinstance(value, str) and "e" in value.lower() and value[0].isdigit() else value


def _as_list(value: Any) -> Any:
    return [] if value is None else [value] if isinstance(value, str) or callable(value) else value


def _rising(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    if not points or any(later <= earlier for (earlier, _), (later, _) in pairwise(points)):
        raise ValueError("should be [step, value] pairs with rising steps, as in [[0,0.01],[1e6,0]]")
    return points


# The sources in `expert.demos` that are not paths.
SET_PREFIX = "set:"  # begins the name of a shared set
EXPLORE = "explore"
MAZE_PLANNER = "my-way-home-planner"
MOUNTAIN_CAR_SCRIPT = "mountain-car-script"

# Settings of `env` that change how an episode is shown or cut, but not what an action does.
_PRESENTATION = {"count", "size", "frame_stack", "life_ends_episode", "max_steps", "masks", "metrics", "convert_images"}
_TIMING = {"frame_skip", "sticky", "noops"}

Whole = Annotated[int, BeforeValidator(_read_number), Field(ge=0)]
Count = Annotated[int, BeforeValidator(_read_number), Field(ge=1)]
Positive = Annotated[float, BeforeValidator(_read_number), Field(gt=0)]
Weight = Annotated[float, BeforeValidator(_read_number), Field(ge=0)]
Fraction = Annotated[float, BeforeValidator(_read_number), Field(ge=0, le=1)]
Code = Annotated[str, BeforeValidator(user_code.name_of)]
Points = Annotated[list[tuple[Whole, Weight]], AfterValidator(_rising)]

ADJUSTABLE = "adjustable"
_T = TypeVar("_T")
Adjustable = Annotated[_T, ADJUSTABLE]  # `schedule` may move it while a run trains


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


class _NamingCode(Section):
    """Pickled, it takes along what the user's program gave under its names, which Ray's processes could not import."""

    @property
    def code_names(self) -> list[str]:
        raise NotImplementedError

    def __getstate__(self) -> dict[Any, Any]:
        return super().__getstate__() | {"code": user_code.bundle(self.code_names)}

    def __setstate__(self, state: dict[Any, Any]) -> None:
        user_code.receive(*state["code"])
        super().__setstate__(state)


class Wrapper(Section):
    name: Code
    kwargs: dict[str, Any] = {}


class StartPosition(Section):
    x: int
    """Map coordinate."""
    y: int
    """Map coordinate."""
    heading: float
    """Degrees anticlockwise from east."""
    spread: Weight = 0
    """Each episode's heading is drawn within this many degrees of `heading`."""


class EnvSettings(_NamingCode):
    id: Code
    """A Gymnasium id, or `module:Name` for an id, a class or a function. The module may be in the current folder."""
    count: Annotated[Count, Field(le=65_536)] = 8
    """Environments over all actors."""
    kwargs: dict[str, Any] = {}
    """Passed to `gymnasium.make`. For Atari: `mode`, `difficulty` and `full_action_space`."""
    wrappers: Annotated[
        list[Annotated[Wrapper, BeforeValidator(lambda item: item if isinstance(item, dict) else {"name": item})]],
        BeforeValidator(_as_list),
    ] = []
    """Innermost first. Each is a name in `gymnasium.wrappers`, `module:Class`, or `{name: ..., kwargs: {...}}`."""
    masks: bool | None = None
    """Whether the policy keeps to the environment's action mask. By default it does where a reset shows one."""
    metrics: Annotated[list[str], BeforeValidator(_as_list)] = []
    """Keys of `info`. The last value that each has in a game is averaged as the score is, under `info/KEY`."""
    max_steps: Count | None = None
    """A time limit on top of the environment's own."""
    frame_skip: Count | None = None
    """Frames for which an action is held: 4 for Atari and ViZDoom, else 1."""
    frame_stack: Annotated[Count, Field(le=64)] | None = None
    """Observations that the policy sees at once: 4 for Atari, else 1."""
    size: tuple[Count, Count] | None = None
    """Height and width of images: 84×84 for Atari, 60×80 for ViZDoom; other images over 128 pixels become 84×84."""
    convert_images: bool = True
    """Whether boxes with four dimensions, or of floats from 0 to 1 or 255, may be read as images of bytes."""
    sticky: Fraction | None = None
    """Atari: the chance that a frame repeats the last frame's action. By default it follows the id."""
    noops: Whole | None = None
    """Atari: a game starts with 1 to this many idle frames (30)."""
    life_ends_episode: bool | None = None
    """Atari: a lost life is an ending for learning (false). Scores still cover whole games."""
    buttons: list[str] | None = None
    """ViZDoom: one action for each of these buttons, in place of the scenario's actions."""
    living_reward: float | None = None
    """ViZDoom: the reward for each tic, in place of the scenario's."""
    start: StartPosition | None = None
    """ViZDoom: where every episode starts, in place of the scenario's choice."""

    @property
    def code_names(self) -> list[str]:
        return [self.id, *(wrapper.name for wrapper in self.wrappers)]

    def misfit(self, wanted: Self, timing: bool = True) -> str | None:
        """Why actions recorded under these settings would mean something else under `wanted`, if they would.

        Without `timing`, frame skip, sticky actions and no-ops are not compared, since a search can make up for those.
        """
        ignored = _PRESENTATION if timing else _PRESENTATION | _TIMING
        there = self.model_dump(mode="json", exclude=ignored)
        here = wanted.model_dump(mode="json", exclude=ignored)
        found = [f"env.{key} is {there[key]} there and {here[key]} here" for key in there if there[key] != here[key]]
        return f"it was recorded under other settings: {'; '.join(found)}" if found else None


class NetworkSettings(_NamingCode):
    encoder: Code = "plain"
    """What reads observations before the dense layers: `plain` convolutions, the `impala` ResNet, or `module:Class`."""
    kwargs: dict[str, Any] = {}
    """Passed to an encoder of your own."""
    convolutions: list[tuple[Count, Count, Count]] = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]
    """`plain`: filters, kernel and stride of each layer. Images under 36 pixels a side get smaller ones."""
    channels: Annotated[list[Annotated[Count, Field(le=4096)]], Field(min_length=1)] = [16, 32, 32]
    """`impala`: the filters of each stage, which halves the image and has two residual blocks."""
    hidden: list[Annotated[Count, Field(le=32_768)]] = [64, 64]
    """Widths of the dense layers."""
    memory: Annotated[Whole, Field(le=8192)] = 0
    """The width of a GRU after the dense layers, which makes the policy recurrent."""
    activation: Literal["tanh", "relu"] = "tanh"
    """After each dense layer. Convolutions always use ReLU."""
    bias: bool = True
    """Whether the dense layers have biases."""
    shared: bool = False
    """Whether the value is a second head on the policy's network, where the algorithm allows it."""
    normalise: bool = True
    """Standardise vector observations by running statistics, which all actors share and checkpoints keep."""
    fitted: bool = False
    """Take those statistics from the demonstrations, once. It is the default where a run has them."""
    differences: list[tuple[Whole, Whole]] = []
    """Pairs of places in the vector whose differences are inputs too. By default those that demonstrations show."""
    centre: bool = False
    """Show the network each image's difference from the running mean image, which checkpoints keep."""
    blank: tuple[Whole, Whole] | None = None
    """Hide images' rows from the first of these up to the second, counted at `env.size`: a score display, say."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the hidden layers. `auto` takes bfloat16 for large networks on hardware that has it. Heads stay float32."""
    weights: str | None = None
    """A run whose last weights this one starts from. Its network's settings become the defaults."""

    @property
    def has_user_encoder(self) -> bool:
        return self.encoder not in ("plain", "impala")

    @property
    def code_names(self) -> list[str]:
        return [self.encoder] if self.has_user_encoder else []


class AlgorithmSettings(_NamingCode):
    """The settings under `algo` that every algorithm has. Each algorithm adds its own in a subclass."""

    name: Code
    """A built-in algorithm, or `module:Class`. With demonstrations and bounded continuous actions: `td3`."""
    steps: Annotated[Count, Field(le=1_000_000)] = 32
    """Steps that each environment takes for one batch."""
    gamma: Fraction = 0.99
    """The discount."""
    rate: Adjustable[Positive] = 3e-4
    """The learning rate."""
    anneal: bool = False
    """Lower the rate linearly to 0 at `stop.steps` or `stop.seconds`."""
    rewards: Literal["raw", "sign", "normalised"] = "raw"
    """What is learnt from: rewards as they are, their sign, or rewards over the running deviation of the return."""

    @property
    def code_names(self) -> list[str]:
        return [self.name] if user_code.is_code(self.name) else []


class ActorSettings(Section):
    count: Annotated[Annotated[Whole, Field(le=4096)] | None, BeforeValidator(lambda n: None if n == "auto" else n)] = (
        None
    )
    """Ray actors that step environments. `auto` or `null` follows the free cores. 0 runs without Ray."""
    cpus: Weight = 1
    """CPUs reserved for each actor on a cluster. On a Ray that the run started, actors share the cores."""
    lag: Annotated[Whole, Field(le=1024)] | None = None
    """How many batches old the acting policy may be: 0 is lock-step, 1 pipelined, more is asynchronous.

    By default 0 on a CPU and 1 on a GPU, or as much as keeps more actors than environments busy.
    """
    inference: Literal["auto", "local", "batched"] = "auto"
    """`batched` has the learner's device act for all actors on its node. `auto` does so for images on a GPU."""
    timeout: Positive | None = 60
    """Seconds that an environment may take over one step or reset, or a process be frozen, before it is replaced.

    `null` suits a debugger.
    """
    wait: Positive | None = None
    """Seconds to wait for nodes or a Redis: 120, or 900 on an autoscaling cluster. If set, nodes are expected."""


class LearnerSettings(Section):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes a GPU where there is one, for images or a dense layer of 256 or more."""
    threads: Count | None = None
    """PyTorch threads. By default the cores that no actor is using meanwhile, up to 8, or 1 for a small network."""


class ExpertSettings(Section):
    demos: Annotated[list[str], BeforeValidator(_as_list)] = []
    """Demonstration files, folders of them, a generator's name, `explore`, or `set:NAME` in `replay.url`."""
    episodes: Count = 14
    """How many demonstrations a generator or a search makes."""
    detours: Fraction = 0
    """The chance at each step that a generated or searched game is led astray, so that it shows the way back."""
    release: bool = True
    """Clone first, and let go of the demonstrations as the score nears theirs. `false` is the paper's fixed term."""
    weight: Adjustable[Weight] = 1
    """λ, the weight of the expert term. Without `release`, off-policy algorithms default to 0 and use `share`."""
    advantage: Literal["reward", "critic", "simple"] = "simple"
    """Weighs each expert action by its return, by its return's excess over the critic's value, or by 1."""
    smoothing: Adjustable[Fraction] = 0
    """Discrete actions: the part of the expert term that is spread over all actions, so that none dies out."""
    batch: Count = 256
    """Expert steps in the expert term of each update."""
    length: Count = 64
    """With `network.memory`: the expert term reads stretches of this length, each read from an empty memory."""
    share: Adjustable[Annotated[float, Field(ge=0, lt=1)]] = 0.5
    """Off-policy: the part of each batch that is drawn from demonstrations."""
    cache: Count = 200_000
    """Expert steps that the learner holds at once. A larger set rotates through them."""
    accuracy: tuple[Fraction, Fraction] | None = None
    """A band, such as [0.6, 0.9]. `weight` rises while expert accuracy is below it, and falls while it is above."""
    cloning: Whole = 0
    """Updates of cloning alone, before the first step is played."""
    cloning_rate: Positive = 1e-3
    """The learning rate of the first of those updates. It falls to 0 over them."""
    augment: bool = False
    """Imitate with images shifted by a few pixels and, given `network.fitted`, with noise on vectors."""
    points: list[list[Whole]] = []
    """Where the vector has the hand that the first actions move, and then other points. Imitation adds corrections."""
    noise: Positive = 0.3
    """With `release`: the deviation of continuous actions after cloning, as a share of half of their range."""
    hold: Whole = 0
    """Steps for which the cloned policy stays as it is, while the values learn what it is worth."""
    ramp: Whole = 0
    """Steps after those, over which the share that the policy keeps of each update rises from 0 to 1."""
    starts: Annotated[float, Field(ge=0, lt=1)] = 0
    """The part of the environments that practise from states of action logs. Their games are not scored."""
    stretch: Count = 96
    """With a `map`: the steps of a demonstration that a practice episode must get through."""
    progress: Weight = 0
    """With a `map`: a training reward, on the scale of the game's own, for each step gained along a demonstration."""


def is_path(source: str) -> bool:
    """Whether a source in `expert.demos` is a file or a folder."""
    return source not in (EXPLORE, MAZE_PLANNER, MOUNTAIN_CAR_SCRIPT) and not source.startswith(SET_PREFIX)


class ScheduleSettings(Section):
    algo: dict[str, Points | None] = {}
    """By setting, [step, value] pairs, as in `schedule.algo.rate=[[0,1e-3],[1e6,0]]`. Straight lines join them."""
    expert: dict[str, Points | None] = {}
    """The same for the settings of `expert`."""

    def curves(self) -> dict[tuple[str, str], list[tuple[int, float]]]:
        """By section and setting."""
        return {(section, name): points for section, table in self for name, points in table.items() if points}


class MapSettings(Section):
    exact: list[Whole] = []
    """Addresses in the game's memory, such as the room and the inventory, that are equal at the same place."""
    near: list[Whole] = []
    """Addresses of coordinates, which may differ a little at the same place."""
    within: Weight = 2
    """By how much those coordinates may differ."""
    slack: Weight | None = None
    """By how much the score so far may differ at the same place. By default it does not count."""
    dead: list[Whole] = []
    """Addresses that are not 0 while the player dies."""
    unsafe: list[Whole] = []
    """Addresses that are not 0 when it may be too late to recover, as in a fall. No search goes on from there."""

    def __bool__(self) -> bool:
        return bool(self.exact or self.near)


class SearchSettings(Section):
    score: float | None = None
    """Searched games end at this score."""
    until: tuple[Whole, float] | None = None
    """Searched games end when this address holds this value."""
    seconds: Positive = 1800
    """How long `explore` may look for such an end. It then takes its best game."""
    cell: Positive = 8
    """`explore` counts coordinates within cells of this size as one place."""


class ReplaySettings(Section):
    url: str | None = None
    """A Redis of your own, such as `redis://host:6379/0`. By default the run starts a private one."""
    capacity: Count = 1_000_000
    """Off-policy: steps of experience kept. The oldest go first."""


class CheckpointSettings(Section):
    seconds: Positive = 60
    """Time between checkpoints."""


LIMITS = ("steps", "seconds", "score", "success")  # of `stop`: the settings that can end a run


class StopSettings(Section):
    steps: Count | None = None
    """Stop after the batch that reaches this many steps. If no limit is given: 1M, or 10M with images."""
    seconds: Positive | None = None
    """Stop after this much training time, summed over resumes."""
    score: float | None = None
    """Stop when the mean of the last `window` episodes reaches this. If no limit is given: the id's threshold."""
    success: Fraction | None = None
    """Stop when this share of those episodes succeed. If no limit is given: 0.98 for a run with demonstrations."""
    window: Annotated[Count, Field(le=100_000)] = 100
    """Episodes in the score."""


class EvalSettings(Section):
    greedy: bool | None = None
    """Take the most likely action. `null` is true for off-policy algorithms, and false for the rest."""
    max_steps: Count = 100_000
    """Evaluation cuts an episode here, so that an endless one cannot hang it."""
    ceiling: float | None = None
    """Games above this score are counted, but left out of the mean: for a game with a scoring bug."""
    every: Count | None = None
    """Evaluate during training after each so many steps, and at the end. This then decides the best policy."""
    episodes: Annotated[Count, Field(le=100_000)] = 10
    """Games in each of those evaluations."""


class WandbSettings(Section):
    project: str | None = None
    """Send the config and the metrics to this project in Weights & Biases. It needs the extra `wandb`."""


class Config(Section):
    format_version: Literal[3] = 3
    """Of the config format. A run's folder records it."""
    seed: Whole = 0
    """Fixes the first weights, every episode and all sampling."""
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
        """A setting's one value, or those between which its schedule moves."""
        points = self.schedule.curves().get((section, name))
        return [value for _, value in points] if points else [getattr(getattr(self, section), name)]
