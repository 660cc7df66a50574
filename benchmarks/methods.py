"""Every method on Fashion-MNIST, beside a random subset and the published figure."""

from argparse import Namespace
from pathlib import Path

from benchmarks.harness import command, percent, publish, yard

PROTOCOLS = {"frepo": "quick", "kip": "quick", "rfad": "quick", "dc": "dc", "dsa": "dc", "dm": "dc", "mtt": "dc"}
PUBLISHED = {"kip": "73.5", "rfad": "", "dc": "70.5", "dsa": "70.6", "dm": "71.5", "mtt": "75.1"}
# The authors' recipes, cut to minutes.
SHORTENED = {
    "kip": "--preset paper",
    "rfad": "--preset paper --steps 300 --set networks=1 --set real_batch=256",
    "dc": "--preset paper --steps 250 --set real_batch=32",
    "dsa": "--preset paper --steps 250 --set real_batch=32",
    "dm": "--preset paper --steps 800 --set real_batch=32",
    "mtt": "--steps 400",
}


def _run(options: Namespace, scratch: Path, method: str, ipc: int, *arguments: object) -> tuple[dict, dict]:
    path, cache = scratch / f"{method}.safetensors", {"BOILDOWN_CACHE": str(scratch)}
    checked = () if method in ("kip", "rfad") else ("--no-check",)  # The check gives the kernel's score.
    choices = "--method", method, "--ipc", ipc, *(("--protocol", "quick") if method == "frepo" else ())
    run = command("distill", options.fashion, "-o", path, *choices, *checked, *arguments, env=cache)
    scoring = ("--protocol", PROTOCOLS[method], "--runs", 2, "--baseline" if ipc > 1 else "--no-baseline")
    (score,) = command("evaluate", path, options.fashion, *scoring, env=cache)["results"]
    print(method, ipc, percent(score), run, flush=True)
    return run, score


def fast(options: Namespace, scratch: Path) -> None:
    """Each method's fast preset at ipc 2, in 5 yards (20 for MTT, experts included)."""
    rows = []
    for method, protocol in PROTOCOLS.items():
        run, score = _run(options, scratch, method, 2, "--time", (20 if method == "mtt" else 5) * yard())
        rows.append(
            (
                method,
                protocol,
                percent(score),
                percent(score["random"]),
                f"{run['seconds'] / yard():.0f}",
                f"{run['peak_gb']:.2f}",
            )
        )
    publish("fast", ("Method", "Protocol", "Accuracy", "Random subset", "Yards", "Peak GB"), rows)


def published(options: Namespace, scratch: Path) -> None:
    """Shortened runs at ipc 1, beside the published figures."""
    rows = []
    for method, arguments in SHORTENED.items():
        run, score = _run(options, scratch, method, 1, *arguments.split())
        kernel = f"{100 * run['check']['kernel']:.1f}" if run["check"] else ""
        cost = f"{run['seconds']:.0f}", f"{run['peak_gb']:.2f}"
        rows.append((method, f"`{arguments}`", percent(score), PUBLISHED[method], kernel, *cost))
    publish("published", ("Method", "Options", "Network", "Published", "Kernel", "Seconds", "Peak GB"), rows)


BENCHMARKS = {"fast": fast, "published": published}
