"""How soon the fast preset reaches published accuracies."""

from argparse import Namespace
from pathlib import Path

from benchmarks.harness import command, percent, publish, yard


def _distilled(data: str, path: Path, *arguments: object, device: str) -> dict:
    choices = "--protocol", "frepo", "--overwrite", "--no-check", "--device", device
    return command("distill", data, "-o", path, *choices, *arguments)


def _score(data: str, path: Path, protocol: str, runs: int, device: str) -> dict:
    arguments = ("--protocol", protocol, "--runs", runs, "--no-baseline", "--device", device)
    return command("evaluate", path, data, *arguments)["results"][0]


def race(options: Namespace, scratch: Path) -> None:
    """The fast preset beside FRePo's published figures, under its protocol. Takes --device."""
    cases = [
        ("MNIST", options.mnist, 1, 93.0, 50, 6000),
        ("Fashion-MNIST", options.fashion, 1, 75.6, 50, 6000),
        ("CIFAR-10", options.cifar, 1, 46.8, 50, 6000),
        ("Fashion-MNIST", options.fashion, 10, 86.2, 50, 6000),
        ("CIFAR-10", options.cifar, 10, 65.5, 700, 24_000),
    ]
    rows, path, device = [], scratch / "set.safetensors", options.device
    for name, data, ipc, published, yards, gpu_steps in cases:
        length = ("--time", yards * yard()) if device == "cpu" else ("--steps", gpu_steps)
        run, quick = (
            _distilled(data, path, "--ipc", ipc, *length, device=device),
            _score(data, path, "quick", 2, device),
        )
        wide = _score(data, path, "frepo", 2 if ipc == 1 else 1, device)
        effort = f"{run['seconds'] / yard(device):.0f}", f"{run['seconds']:.0f}", f"{run['steps']:,}"
        rows.append((name, ipc, *effort, percent(quick), percent(wide), published))
        print(*rows[-1], flush=True)
    publish("race", ("Data", "ipc", "Yards", "Seconds", "Steps", "`quick`", "`frepo`", "Published"), rows, device)


# The option that names the data, its title, the budget, yards, steps on a GPU, and the published figures.
RECORDS = [
    ("cifar", "CIFAR-10", "--ipc 10", 200, 40_000, "FRePo 65.5; RCIG 69.1; AT-BPTT 72.4"),
    # The protocol would give the 200 images that this budget buys by default ten times as many updates.
    ("cifar", "CIFAR-10", "--bytes 50kB --set bits=1.2", 50, 24_000, ""),
    ("cifar100", "CIFAR-100", "--ipc 1", 75, 24_000, "FRePo 28.7; RCIG 39.3"),
]
RECORD_HEADER = ("Data", "Budget", "kB", "Yards", "Steps", "Accuracy", "Published")


def record_row(options: Namespace, scratch: Path, case: tuple[str, str, str, int, int, str]) -> tuple[object, ...]:
    (source, name, budget, yards, gpu_steps, published), device = case, options.device
    data, path = getattr(options, source), scratch / "set.safetensors"
    length = ("--time", yards * yard()) if device == "cpu" else ("--steps", gpu_steps)
    run = _distilled(data, path, *budget.split(), *length, device=device)
    score = _score(data, path, "frepo", 1, device)
    effort = f"{run['seconds'] / yard(device):.0f}", f"{run['steps']:,}"
    return name, f"`{budget}`", f"{path.stat().st_size / 1000:.1f}", *effort, percent(score), published


def records(options: Namespace, scratch: Path) -> None:
    """Colour data under FRePo's protocol, beside the record holders. Takes --device."""
    publish("records", RECORD_HEADER, [record_row(options, scratch, case) for case in RECORDS], options.device)


BENCHMARKS = {"race": race, "records": records}
