"""What each form buys for its bytes."""

import re
import resource
from argparse import Namespace
from pathlib import Path

import boildown
from benchmarks.harness import DOCS, command, percent, publish, yard
from boildown.core.hardware import Hardware
from boildown.data.dataset import Data
from boildown.evaluation.scoring import Scorer, real_sizes

_BUDGETS = (("CIFAR-10", 40, 350), ("CIFAR-10", 123, 1000), ("Fashion-MNIST", 31, 800))  # Data, kB and steps.
_FORMS = {
    "Fashion-MNIST": (("pixels", 1), ("tiles", 1), ("basis", 1)),
    "CIFAR-10": (("pixels", 10), ("basis", 1)),
}
_FORM_STEPS, _RUNS = 150, 2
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


def basis(options: Namespace, scratch: Path) -> None:
    """The basis form with the storage of one image per class, under the quick protocol."""
    rows = []
    for (name, data), yards in zip(_datasets(options).items(), (100, 20), strict=True):
        path = scratch / f"{name}.safetensors"
        run = command(
            "distill",
            data,
            "-o",
            path,
            "--ipc",
            1,
            "--form",
            "basis",
            "--protocol",
            "quick",
            "--time",
            yards * yard(),
            "--no-check",
        )
        (score,) = command("evaluate", path, data, "--no-baseline")["results"]
        rows.append((name, yards, f"{run['stored_values']:,}", run["examples"], percent(score)))
    publish("basis", ("Data", "Yards", "Stored values", "Decoded images", "Accuracy"), rows)


def haba(options: Namespace, scratch: Path) -> None:
    """HaBa beside pixels on Fashion-MNIST, at ipc 2 and 5 yards, under the quick protocol."""
    data, rows = boildown.read(options.fashion), []
    for method in ("frepo", "dm"):
        cells = []
        for choices in ({}, {"form": "haba"}, {"form": "haba", "set": {"adversary_width": 0}}):
            small = boildown.distill(
                data, ipc=2, time=5 * yard(), method=method, protocol="quick", check=False, **choices
            )
            cells.append(percent(boildown.evaluate(small, data, runs=2, baseline=False)["results"][0]))
        rows.append((method, *cells))
    publish("haba", ("Method", "Pixels", "HaBa", "HaBa without the adversary"), rows)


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


def _form_row(name: str, data: Data, form: str, ipc: int) -> tuple[object, ...]:
    choices = {"ipc": ipc, "form": form, "steps": _FORM_STEPS, "protocol": "quick", "check": False}
    exact, small = (boildown.distill(data, **choices, set=changes) for changes in ({"bits": 32}, {}))
    scorer = Scorer.of(data, small.protocol, Hardware.detect(), 0, {})
    floats = [exact.codes, exact.whitening, {"labels": exact.learned}]
    sizes = sum(part.nbytes for parts in floats for part in parts.values()), small.file_size()
    scores = (percent(scorer.score_set(one, one.protocol, _RUNS)) for one in (exact, small))
    return name, form, ipc, len(small), *(f"{size / 1000:,.1f}" for size in sizes), *scores


def storage(options: Namespace, scratch: Path) -> None:
    """Each form's default file beside a run in float32, under the quick protocol."""
    rows = []
    for name, source in _datasets(options).items():
        data = boildown.read(source)
        rows += [_form_row(name, data, form, ipc) for form, ipc in _FORMS[name]]
    publish("storage", ("Data", "Form", "ipc", "Images", "Float32 kB", "kB", "Float32 accuracy", "Accuracy"), rows)


def _published_rows(table: str, data: str) -> list[dict[str, str]]:
    pages = "".join(page.read_text() for page in DOCS.glob("*.md"))
    text = re.search(rf"<!-- {table} -->\n(.*?)\n\n", pages, re.DOTALL)[1]
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in text.splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows if row[0] == data]


def _points(rows: list[dict[str, str]], *columns: str) -> list[list[float]]:
    return [[float(row[column].split()[0].replace(",", "")) for row in rows] for column in columns]


def sizes(options: Namespace, scratch: Path) -> None:
    """Draw docs/forms.png from the tables that budgets and storage wrote."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullFormatter

    figure = Figure(figsize=(10, 4.4), layout="constrained")
    for axes, (name, published) in zip(figure.subplots(1, 2), _PUBLISHED.items(), strict=True):
        budgeted, forms = _published_rows("budgets", name), _published_rows("storage", name)
        axes.plot(*_points(budgeted, "kB", "Accuracy"), "o-", color="C3", markersize=8, label="--bytes")
        axes.plot(*_points(forms, "kB", "Accuracy"), "s", color="C0", label=f"Forms, {_FORM_STEPS} steps")
        axes.plot(*_points(budgeted, "kB", "Real images"), "^-", color="C2", label="Real images as JPEG or WebP")
        axes.plot(*zip(*published.values(), strict=True), "x", color="0.3", label="Published, under other protocols")
        named = [(row["Form"], [values[0] for values in _points([row], "kB", "Accuracy")]) for row in forms]
        for label, point in [*named, *published.items()]:
            axes.annotate(label, point, xytext=(6, -3), textcoords="offset points", fontsize=8)
        axes.set(title=name, xlabel="File size, kB", ylabel="Accuracy, %", xscale="log", xmargin=0.15)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3, which="both")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(DOCS / "forms.png", dpi=100)


BENCHMARKS = {"basis": basis, "haba": haba, "budgets": budgets, "storage": storage, "sizes": sizes}
