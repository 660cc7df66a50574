"""What the public functions return: the objects that `--json` prints. Accuracies are fractions."""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, Required, TypedDict, cast

from boildown.core.summary import Figures, Measure, Outcome, Privacy, Spent

Setting = bool | int | float | str


class _Shown(dict[str, Any]):
    """A dict that shows its verdict and plain values, and only the size of its long tables."""

    kind = ""

    def __repr__(self) -> str:
        room = max(100, 1000 // max(1, len(self)))
        return f"{self.kind}({', '.join(f'{key}={_brief(value, room)}' for key, value in self.items())})"

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(repr(self))


def _brief(value: Any, room: int) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, dict) and "mean" in value:
        return f"{{'mean': {value['mean']:.4g}, ...}}"
    if isinstance(value, _Shown):
        return f"{value.kind}(outcome={value.get('outcome')!r}, ...)"
    if isinstance(value, dict | list) and len(repr(value)) > room:
        return f"<{type(value).__name__} of {len(value)}>"
    return repr(value)


def shown[T](kind: type[T], values: Mapping[str, Any]) -> T:
    result = _Shown(values)
    result.kind = kind.__name__
    return cast(T, result)


class Score(TypedDict):
    mean: float
    std: float
    runs: int
    accuracies: list[float]
    balanced: float
    balanced_accuracies: list[float]
    per_class: dict[str, float]


class Ceiling(Score):
    epochs: int


class NetworkScore(Score):
    network: str
    protocol: str
    recipe: dict[str, Setting]
    updates: int
    whitening: str
    confusion: list[list[float]] | None
    random: Score | None
    hard_random: Score | None
    selector: Score | None
    full: Ceiling | None
    kept: float | None
    improvement_over_random: float | None
    hard_label_recovery: float | None


class SelectorScore(Score):
    name: str
    networks: list[str]


class Overall(Score):
    """The mean of the `networks` that the verdict is on."""

    networks: list[str]
    first: float  # The first network's accuracy, to set beside its ceiling.
    beaten: NotRequired[int]
    paired_variance: NotRequired[float]  # Of the gap to random, over test splits of this size.
    random: NotRequired[Score]
    hard_random: NotRequired[Score | None]
    selector: NotRequired[SelectorScore]


class _Judged(TypedDict):
    verdict: str
    outcome: Outcome
    judged_by: Measure


class Evaluation(TypedDict):
    """The verdict is there if the baseline was scored."""

    results: list[NetworkScore]
    overall: Overall
    test_images: int
    figures: NotRequired[list[Figures]]
    verdict: NotRequired[str]
    outcome: NotRequired[Outcome]
    judged_by: NotRequired[Measure]


class DryRun(TypedDict):
    dry_run: Literal[True]
    path: str | None
    protocol: str
    method: str
    shape: list[int]
    steps: int
    seconds: float
    seconds_per_step: float
    examples: int
    stored_values: int
    memory_bytes: int
    disk_bytes: int
    file_bytes: int


class Exported(TypedDict):
    path: str
    examples: int
    dropped: list[str]
    card: NotRequired[str]


Prediction = TypedDict("Prediction", {"file": str, "class": str, "probability": float})


class Predictions(TypedDict):
    path: str | None
    predictions: list[Prediction]


class Choice(TypedDict):
    name: str
    help: str
    default: NotRequired[Setting]
    values: NotRequired[list[str]]


Interval = list[float]
Attack = TypedDict(
    "Attack",
    {
        "auc": float,
        "auc_interval": Interval,
        "auc_margin": float,
        "beats_chance": bool,
        "tpr_at_1pct_fpr": float | None,
        "tpr_at_1pct_fpr_interval": Interval | None,
        "tpr_at_0.1pct_fpr": float | None,
        "tpr_at_0.1pct_fpr_interval": Interval | None,
        "reference_auc": NotRequired[float | None],
        "leaks": bool,
    },
)


class StartingPoints(TypedDict):
    members: int
    attacks: dict[str, Attack]


class Control(TypedDict):
    attacks: dict[str, Attack]
    caught: bool
    near_copies: NotRequired[int]
    examples: NotRequired[int]
    members: NotRequired[int]
    non_members: NotRequired[int]
    accuracy: NotRequired[float]


class Audit(TypedDict):
    verdict: str
    leak: bool
    advice: str
    findings: list[str]
    other_findings: list[str]
    near_copies: int
    attacks: dict[str, Attack]
    starting_points: StartingPoints | None
    controls: dict[str, Control]
    examples: int
    members: int
    non_members: int
    training_images: int
    own_members: int | None
    accuracy: float
    protocol: str
    lira_runs: int
    path: NotRequired[str | None]


class SizeRow(TypedDict):
    examples: int
    accuracy: float
    random: float


class Report(TypedDict):
    """With data, it also has what `evaluate` returns."""

    path: str
    verdict: str
    audit: Audit | None
    results: NotRequired[list[NetworkScore]]
    overall: NotRequired[Overall]
    figures: NotRequired[list[Figures]]
    test_images: NotRequired[int]
    outcome: NotRequired[Outcome]
    judged_by: NotRequired[Measure]
    training_counts: NotRequired[list[int]]
    sizes: NotRequired[list[SizeRow]]  # For a pruned set, as it grew.
    sizes_full: NotRequired[float | None]  # All the data, with the same networks and measure.


class Entry(Score):
    """A line of a comparison's table."""

    method: str
    form: str
    ipc: int | None
    bytes: int | None
    random: Score


class Row(Entry):
    cell: str
    seeds: int
    selector: Score
    first: NotRequired[float]
    beaten: NotRequired[int]
    paired_variance: NotRequired[float]
    seconds: float
    stored_values: int


class Cell(TypedDict):
    """One that failed has its `error`, and lacks what it did not reach."""

    name: str
    method: str
    form: str
    seed: int
    ipc: int | None
    bytes: int | None
    error: str | None
    seconds: NotRequired[float]
    steps: NotRequired[int]
    examples: NotRequired[int]
    stored_values: NotRequired[int]
    score: NotRequired[Overall]
    repeats: NotRequired[list[Score]]


class Comparison(TypedDict):
    path: str
    verdict: str
    outcome: Outcome
    judged_by: NotRequired[Measure]
    ipc: int | list[int] | None
    bytes: NotRequired[int | list[int]]
    time: float | None
    steps: int | None
    preset: str
    protocol: str
    network: str | None
    runs: int
    test_images: int
    results: list[Row]
    picks: list[Entry]  # For each size, the real images that the sets were scored beside.
    cells: list[Cell]
    full: Ceiling | None
    privacy: Privacy | None  # Of all the sets together.
    spent: Spent | None


class StageScore(TypedDict):
    accuracy: float
    std: float
    accuracies: list[float]
    balanced: float
    balanced_accuracies: list[float]


class Stage(StageScore):
    classes: int
    random: StageScore
    herding: StageScore


class Continual(_Judged):
    path: str | None
    method: str
    ipc: int
    protocol: str
    epochs: int | None
    stages: list[Stage]
    orders: list[list[list[str]]]


class Contents(TypedDict, total=False):
    """What `inspect` finds. `kind` is "set" for a set."""

    kind: Required[str]
    classes: Required[list[str]]
    shape: Required[list[int]]
    protocol: Required[str]  # For a dataset, this and `ipc` are what `distill` would take.
    ipc: Required[int]
    # Of a dataset.
    splits: dict[str, dict[str, int]]
    held_out: bool
    held_out_files: list[str]
    groups: dict[str, dict[str, int]]
    overlap: int
    skipped: int
    skipped_by_reason: dict[str, int]
    resized_from: str | None
    notes: list[str]
    cached_bytes: int
    # Of a set.
    format_version: int
    bytes: int
    examples: int
    per_class: dict[str, int]
    stored_values: int
    learned_labels: bool
    soft_labels: bool
    real: bool
    privacy: Privacy | None
    recipe: dict[str, Setting]
    method: str
    form: str
    preset: str
    seed: int
    steps: int
    time: float | None
    growing: bool
    starts: int
    settings: dict[str, Setting]
    changed: list[str]
    source_bytes: int
    version: str
    flip: bool | None
    parts: list[dict[str, Any]]
    pruning: dict[str, Any]
