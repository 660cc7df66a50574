"""What the benchmarks share: the yard, isolated measurements, and writing tables into the docs."""

import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch

import boildown
from boildown.core.hardware import Hardware

DOCS = Path(__file__).parent.parent / "docs"
# A child's peak memory starts at its parent's, so a small process stands between them.
_WATCH = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def median_seconds(work: Callable[[], object], repeats: int = 3, warm: bool = True) -> float:
    times = []
    for _ in range(repeats + warm):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm:])


def measured(*arguments: object, env: dict[str, str] | None = None) -> dict[str, Any]:
    """Run Python in a process of its own. Return the JSON that it prints, with its time and peak memory."""
    start = time.perf_counter()
    command = [sys.executable, "-c", _WATCH, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.PIPE, env=os.environ | (env or {}), check=True, text=True)
    output, peak = done.stdout.rstrip().rsplit("\n", 1)
    return json.loads(output) | {"wall": time.perf_counter() - start, "peak_gb": int(peak) * 1024 / 1e9}


def command(*arguments: object, env: dict[str, str] | None = None) -> dict[str, Any]:
    return measured("-m", "boildown", *arguments, "--json", env=env)


@cache
def plain_step(device: str) -> dict[str, Any]:
    return measured("-m", "benchmarks.plain", device)


def yard(device: str = "cpu") -> float:
    """Seconds for one plain FRePo step on this machine."""
    return plain_step(device)["seconds"]


def kept(path: Path, make: Callable[[], boildown.DistilledSet]) -> boildown.DistilledSet:
    """With --keep, a benchmark that was stopped carries on."""
    if not path.exists():
        make().save(path)
    return boildown.load(path)


def percent(score: dict[str, Any]) -> str:
    return f"{100 * score['mean']:.1f}" + (f" ± {100 * score['std']:.1f}" if score["runs"] > 1 else "")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in (header, ["---"] * len(header), *rows))


def publish(
    name: str, header: Sequence[str], rows: Iterable[Sequence[object]], device: str = "cpu", command: str = ""
) -> None:
    """Print a table, and put a CPU's between the markers of its name in the docs."""
    precision = "bf16" if Hardware.detect("cpu").bf16 else "float32"
    machine = f"{torch.get_num_threads()} {torch.backends.cpu.get_cpu_capability()} cores, {precision}"
    text = table(header, rows)
    if device != "cpu":
        print(f"{text}\n\n{torch.cuda.get_device_name(device)}, torch {torch.__version__}", flush=True)
        return
    text += f"\n\n`python -m benchmarks {command or name}`: {machine}, torch {torch.__version__}; "
    text += f"a yard was {yard():.1f} s."
    print(text, flush=True)
    block = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    for page in DOCS.glob("*.md"):
        if block.search(content := page.read_text()):
            page.write_text(block.sub(lambda found: f"{found[1]}{text}\n{found[2]}", content))
