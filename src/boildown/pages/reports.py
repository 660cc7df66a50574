"""The report on one set, and the report on a comparison."""

import shlex
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import jinja2
from torch import Tensor

from boildown.core.findings import attack_tables
from boildown.core.guarantee import in_words
from boildown.core.verdict import figure_table
from boildown.inits import REAL_STARTS
from boildown.pages import charts
from boildown.sets.distilled import DistilledSet
from boildown.sets.record import RunRecord

_MOST_CLASSES, _MOST_IMAGES, _FEW_IMAGES = 100, 10, 30


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("boildown.pages", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"percent": "{:.1%}".format, "number": "{:,}".format}
    environment.globals |= {"attack_tables": attack_tables, "figure_table": figure_table}
    return environment


def reproducing_command(run: RunRecord, shape: Sequence[int], privacy: Mapping[str, Any] | None = None) -> str:
    """The set holds no path, so DATA stands for it."""
    words = ["boildown", "distill", "DATA", "--size", f"{shape[2]}x{shape[1]}"]
    for option, value in run.options().items():
        words += _as_words(option.replace("_", "-"), value)
    if run.time:
        words += ["--time", f"{run.time:g}"]
    elif run.method not in REAL_STARTS:  # A selector takes no steps.
        words += ["--steps", str(run.steps)]
    if privacy:
        words += ["--epsilon", str(privacy["epsilon"]), "--delta", str(privacy["delta"])]
    if run.growing:
        words.append("--growing")
    for key in run.changed:
        words += ["--set", f"{key}={run.settings[key]}"]
    return shlex.join(words)


def _as_words(option: str, value: object) -> list[str]:
    if isinstance(value, bool):
        return [f"--{option}" if value else f"--no-{option}"]
    return [f"--{option}", str(value)]


def _strips(small: DistilledSet, starts: Sequence[Tensor] | None) -> list[dict[str, Any]]:
    images, (low, high) = small.on_unit_scale(), small.pixel_range
    side = 224 if len(small) <= _FEW_IMAGES else 96  # The page stays small enough to send.
    return [
        {
            "name": name,
            "result": [charts.thumbnail(image, side) for image in images[small.labels == c][:_MOST_IMAGES]],
            "start": [charts.thumbnail((image - low) / (high - low)) for image in starts[c][:_MOST_IMAGES]]
            if starts
            else [],
        }
        for c, name in enumerate(small.classes[:_MOST_CLASSES])
    ]


def _pruning_plot(record: Mapping[str, Any], evaluation: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """On the test split if the set was scored, and else on the validation images that decided its size."""
    if evaluation:
        kinds = {"picked by prune": "accuracy", "picked at random": "random"}
        lines = {name: {row["examples"]: (row[key], 0.0) for row in evaluation["sizes"]} for name, key in kinds.items()}
        return charts.size_lines(lines, evaluation["sizes_full"])
    lines = {}
    for size, accuracy, brief in record["points"]:
        lines.setdefault("trained briefly" if brief else "trained in full", {})[size] = accuracy, 0.0
    return charts.size_lines(lines, record["full"]) if lines else None


def _kept_on_validation(small: DistilledSet) -> float | None:
    record = small.made_with.get("pruning", {})
    own = [accuracy for size, accuracy, brief in record.get("points", ()) if size == len(small) and not brief]
    return own[0] / record["full"] if own and record["full"] else None


def set_page(
    small: DistilledSet,
    title: str,
    file_bytes: int,
    evaluation: Mapping[str, Any] | None,
    starts: Sequence[Tensor] | None,
    seconds_per_step: float | None,
    audit: Mapping[str, Any] | None,
) -> tuple[str, str]:
    """Return the page and its verdict. `starts` holds each class's starting images."""
    results = evaluation["results"] if evaluation else []
    sentence = "This set has not been scored. Run the report again with --data to learn what it is worth."
    if evaluation:
        sentence = evaluation["verdict"]
    elif small.privacy:
        sentence = in_words(small.privacy)
    elif kept := _kept_on_validation(small):
        sentence = f"This set keeps {kept:.1%} of the accuracy on validation images. For the test split, pass --data."
    page = (
        _templates()
        .get_template("set.html.jinja")
        .render(
            title=title,
            verdict=sentence,
            small=small,
            made=small.made_with,
            strips=_strips(small, starts),
            labels=None if small.learned is None else charts.label_map(small.targets, small.labels, small.classes),
            curve=charts.curve(small.history, seconds_per_step),
            evaluation=evaluation,
            audit=audit,
            sizes=(record := small.made_with.get("pruning")) and _pruning_plot(record, evaluation),
            per_class=sorted(evaluation["overall"]["per_class"].items(), key=lambda item: item[1])
            if evaluation
            else [],
            confusion=charts.confusion_map(results[0]["confusion"], small.classes) if results else None,
            file_bytes=file_bytes,
            command=small.run and reproducing_command(small.run, small.shape, small.privacy),
        )
    )
    return page, sentence


def comparison_page(comparison: Mapping[str, Any], grids: Mapping[str, str]) -> str:
    plot = comparison["full"] and charts.comparison_lines(comparison["results"], comparison["full"])
    page = _templates().get_template("comparison.html.jinja")
    return page.render(title="Comparison", grids=grids, plot=plot, **comparison)


def audit_page(
    title: str, audit: Mapping[str, Any], pairs: Sequence[Mapping[str, Any]], pixel_range: tuple[float, float]
) -> str:
    low, high = pixel_range
    shown = [
        {**pair, **{side: charts.thumbnail((pair[side] - low) / (high - low)) for side in ("image", "nearest")}}
        for pair in pairs
    ]
    page = _templates().get_template("audit.html.jinja")
    return page.render(title=title, verdict=audit["verdict"], audit=audit, pairs=shown)


def continual_page(result: Mapping[str, Any], scores: Mapping[str, Sequence[Mapping[str, Any]]]) -> str:
    page = _templates().get_template("continual.html.jinja")
    return page.render(
        title="Continual learning",
        scores=scores,
        plot=charts.stage_lines(scores, [stage["classes"] for stage in result["stages"]]),
        **result,
    )
