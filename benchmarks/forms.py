"""What each form buys for its bytes."""

import re
import resource
from argparse import Namespace
from functools import partial
from pathlib import Path

import boildown
from benchmarks.harness import DOCS, command, percent, publish
from boildown.core.hardware import Hardware
from boildown.data.dataset import Data
from boildown.evaluation.scoring import Scorer, real_sizes

_BUDGETS = (("CIFAR-10", 40, 350), ("CIFAR-10", 123, 1000), ("Fashion-MNIST", 31, 800))  # Data, kB and steps.
_RUNS = 2
# Data, method, steps, and the forms. Those with a star are also run in float32.
FORM_CASES = [
    ("CIFAR-10", "frepo", 300, "pixels tiles haba* basis*"),
    ("CIFAR-10", "dm", 200, "pixels haba"),
    ("Fashion-MNIST", "frepo", 150, "pixels basis*"),
]
FORM_HEADER = ("Data", "Method", "Steps", "Form", "Images", "kB", "Accuracy", "Float32 kB", "Float32 accuracy")
# In kB and per cent, each under its authors' protocol. A budget of float32 images counts as their bytes.
_PUBLISHED = {
    "Fashion-MNIST": {"FRePo": (31, 75.6), "FreD": (31, 84.6), "FRePo ": (314, 86.2)},
    "CIFAR-10": {
        "FRePo": (123, 46.8),
        "FreD": (123, 60.6),
        "NSD": (123, 68.5),
        "Rate-utility": (130, 70.3),
        "FRePo ": (1229, 65.5),
    },
}


def _datasets(options: Namespace) -> dict[str, str]:
    return {"Fashion-MNIST": options.fashion, "CIFAR-10": options.cifar}


def _cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _budget_row(name: str, source: str, kilobytes: int, steps: int, scratch: Path) -> tuple[object, ...]:
    path, before = scratch / f"{name}-{kilobytes}.safetensors", _cpu_seconds()
    choices = "--bytes", f"{kilobytes}kB", "--protocol", "quick", "--steps", steps, "--no-check"
    run, seconds = command("distill", source, "-o", path, *choices), _cpu_seconds() - before
    (score,) = command("evaluate", path, source, "--runs", _RUNS, "--no-baseline")["results"]
    small = boildown.load(path)
    scorer = Scorer.of(boildown.read(source), small.protocol, Hardware.detect(), 0, {})
    real = f"{percent(scorer.score_random(small, small.protocol, 1))} ({sum(real_sizes(small)):,} images)"
    effort = f"{steps:,}", f"{seconds:.0f}"
    return name, f"{path.stat().st_size / 1000:.1f}", run["examples"], *effort, percent(score), real


def budgets(options: Namespace, scratch: Path) -> None:
    """Sets made with --bytes, beside real images compressed to the same size. Run it with OMP_NUM_THREADS=1."""
    rows = [_budget_row(name, _datasets(options)[name], *rest, scratch) for name, *rest in _BUDGETS]
    publish("budgets", ("Data", "kB", "Images", "Steps", "CPU seconds", "Accuracy", "Real images"), rows)


def _sized_and_scored(data: Data, exact: bool, **choices: object) -> tuple[int, str, str]:
    """The number of images, the size and the accuracy. The size of an `exact` set counts its tensors alone."""
    small = boildown.distill(data, protocol="quick", check=False, set={"bits": 32} if exact else {}, **choices)
    floats = sum(
        part.nbytes
        for parts in (small.codes, small.whitening, {"": small.learned})
        for part in parts.values()
        if part is not None
    )
    score = Scorer.of(data, small.protocol, Hardware.detect(), 0, {}).score_set(small, small.protocol, _RUNS)
    return len(small), f"{(floats if exact else small.file_size()) / 1000:,.1f}", percent(score)


def form_rows(options: Namespace, name: str, method: str, steps: int, listed: str) -> list[tuple[object, ...]]:
    data, rows = boildown.read(_datasets(options)[name]), []
    for form in listed.split():
        run = partial(_sized_and_scored, data, ipc=1, method=method, steps=steps, form=form.rstrip("*"))
        rows.append((name, method, steps, form.rstrip("*"), *run(False), *(run(True)[1:] if "*" in form else ("", ""))))
    return rows


def forms(options: Namespace, scratch: Path) -> None:
    """The forms at ipc 1 and equal steps, under the quick protocol."""
    publish("forms", FORM_HEADER, [row for case in FORM_CASES for row in form_rows(options, *case)])


def storage(options: Namespace, scratch: Path) -> None:
    """Default files of pixels beside runs in float32, under the quick protocol."""
    rows = []
    for (name, source), ipc in zip(_datasets(options).items(), (1, 10), strict=True):
        run = partial(_sized_and_scored, boildown.read(source), ipc=ipc, steps=150)
        rows.append((name, *run(False), *run(True)[1:]))
    publish("storage", ("Data", "Images", "kB", "Accuracy", "Float32 kB", "Float32 accuracy"), rows)


def _published_rows(table: str, data: str) -> list[dict[str, str]]:
    pages = "".join(page.read_text() for page in DOCS.glob("*.md"))
    text = re.search(rf"<!-- {table} -->\n(.*?)\n\n", pages, re.DOTALL)[1]
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in text.splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows if row[0] == data]


def _points(rows: list[dict[str, str]], *columns: str) -> list[list[float]]:
    return [[float(row[column].split()[0].replace(",", "")) for row in rows] for column in columns]


def sizes(options: Namespace, scratch: Path) -> None:
    """Draw docs/forms.png from the tables that budgets, forms and records wrote."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullFormatter

    figure = Figure(figsize=(10, 4.4), layout="constrained")
    for axes, (name, published) in zip(figure.subplots(1, 2), _PUBLISHED.items(), strict=True):
        budgeted, forms = _published_rows("budgets", name), _published_rows("forms", name)
        forms = [row for row in forms if row["Method"] == "frepo"]
        axes.plot(*_points(budgeted, "kB", "Accuracy"), "o-", color="C3", markersize=8, label="--bytes, under quick")
        wide = _points(_published_rows("records", name), "kB", "Accuracy")
        axes.plot(*wide, "D", color="C4", label="Pixels, under frepo")
        axes.plot(*_points(forms, "kB", "Accuracy"), "s", color="C0", label="Forms at ipc 1, in short runs")
        axes.plot(*_points(budgeted, "kB", "Real images"), "^-", color="C2", label="Real images as JPEG or WebP")
        axes.plot(*zip(*published.values(), strict=True), "x", color="0.3", label="Published, under other protocols")
        named = [(row["Form"], [values[0] for values in _points([row], "kB", "Accuracy")]) for row in forms]
        for label, point in [*named, *published.items()]:
            offset = (-24, -3) if label == "tiles" else (6, -3)  # It all but coincides with haba.
            axes.annotate(label, point, xytext=offset, textcoords="offset points", fontsize=8)
        axes.set(title=name, xlabel="File size, kB", ylabel="Accuracy, %", xscale="log", xmargin=0.15)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3, which="both")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(DOCS / "forms.png", dpi=100)


BENCHMARKS = {"forms": forms, "budgets": budgets, "storage": storage, "sizes": sizes}
