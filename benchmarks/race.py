"""How soon the fast preset reaches FRePo's published accuracy."""

from argparse import Namespace
from pathlib import Path

from benchmarks.harness import command, percent, publish, yard


def _scored(data: str, path: Path, *arguments: object, device: str = "cpu") -> tuple[dict, dict]:
    run = command("distill", data, "-o", path, "--overwrite", "--no-check", "--device", device, *arguments)
    return run, _score(data, path, "quick", 2, device)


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
        run, quick = _scored(data, path, "--ipc", ipc, "--protocol", "frepo", *length, device=device)
        wide = _score(data, path, "frepo", 2 if ipc == 1 else 1, device)
        effort = f"{run['seconds'] / yard(device):.0f}", f"{run['seconds']:.0f}", f"{run['steps']:,}"
        rows.append((name, ipc, *effort, percent(quick), percent(wide), published))
        print(*rows[-1], flush=True)
    publish("race", ("Data", "ipc", "Yards", "Seconds", "Steps", "`quick`", "`frepo`", "Published"), rows, device)


BENCHMARKS = {"race": race}
