"""Check every command on one device, and time its steps. It needs no dataset and no network."""

import json
import os
import shlex
import subprocess
import sys
import time
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import torch
from torch.autograd import DeviceType
from torch.profiler import profile

import boildown
from benchmarks.generated import patterns
from benchmarks.harness import DOCS, median_seconds, plain_step, table
from boildown.api.planning import Request
from boildown.core.replay import Replayer
from boildown.forms import FORMS
from boildown.methods import METHODS

_CLASSES, _LEAST_ACCURACY = 3, 0.6
_MOST_SECONDS = 360  # For the commands, which leaves four minutes for the rest.
_BRIEF = "data.npz --ipc 2 --steps 10 --no-check"
_ON_THE_DEVICE = [
    "distill data.npz --ipc 2 --steps 20 -o plain.safetensors",
    f"distill {_BRIEF} --dry-run -o dry.safetensors",
    *(f"distill {_BRIEF} --method {name} --protocol quick -o {name}.safetensors" for name in METHODS),
    *(f"distill {_BRIEF} --form {name} -o {name}.safetensors" for name in FORMS if FORMS[name].compact),
    f"distill {_BRIEF} --boost -o boost.safetensors",
    f"distill {_BRIEF} --epsilon 3 -o private.safetensors",
    f"distill {_BRIEF} --network hf:tiny --size 16 -o painted.safetensors",
    "distill data.npz --ipc 2 --no-check --method kmeans --set features=network -o picked.safetensors",
    "distill data.npz --ipc 6 --method paint --steps 20 --no-check --set max_examples=6 -o crowds.safetensors",
    "distill data.npz --bytes 4kB --protocol quick --steps 10 --no-check -o bytes.safetensors",
    "prune data.npz --ipc 4 --soft-labels --network mlp --no-check -o pruned.csv",
    "evaluate plain.safetensors data.npz --network vgg --runs 1",
    "predict frepo.safetensors frepo.png --network vgg",
    "report plain.safetensors --data data.npz --network cnn --runs 1 --full-epochs 1 -o report.html",
    "audit frepo.safetensors data.npz -o audit.html",
    "compare data.npz --ipc 2 --steps 10 --protocol quick --runs 1 -o compared",
    "continual data.npz --stages 2 --ipc 2 --steps 10 --orders 1 --protocol quick --epochs 100",
]
_ON_THE_HOST = [
    "inspect plain.safetensors",
    "choices",
    "export plain.safetensors exported",
    "merge tiles.safetensors plain.safetensors -o merged.safetensors",
    "convert res_DC.pt data.npz -o converted.safetensors",
]
COMMANDS = _ON_THE_DEVICE + _ON_THE_HOST
# Title, image shape, classes, ipc, and the rest of the request.
_STEPS = [
    ("`paper`, 28 px grey, 100 images", (28, 28, 1), 10, 10, {"preset": "paper"}),
    ("Default, 32 px colour, 100 images", (32, 32, 3), 10, 10, {}),
    ("`quick`, the same", (32, 32, 3), 10, 10, {"protocol": "quick"}),
    ("`frepo`, the same", (32, 32, 3), 10, 10, {"protocol": "frepo"}),
    ("`frepo`, 10 images", (32, 32, 3), 10, 1, {"protocol": "frepo"}),
    ("`frepo`, 100 images of 100 classes", (32, 32, 3), 100, 1, {"protocol": "frepo"}),
]


def _write_inputs() -> None:
    sys.path.insert(0, str(DOCS.parent / "tests"))
    import tiny_models

    tiny_models.vit(Path("tiny"))
    patterns(Path("data.npz"), 600, (12, 12, 3), _CLASSES)
    torch.save({"data": [[torch.randn(_CLASSES, 3, 12, 12), torch.arange(_CLASSES)]]}, "res_DC.pt")


def _problem(arguments: list[str], seconds: float) -> str:
    """What went wrong, if anything. Each command has a process of its own, since a CUDA error spoils one for good."""
    env = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        done = subprocess.run(
            [sys.executable, *arguments, "--json"], capture_output=True, text=True, env=env, timeout=seconds
        )
    except subprocess.TimeoutExpired:
        return "ran out of time"
    if done.returncode:
        return (done.stderr.strip().splitlines() or [f"exit code {done.returncode}"])[-1]
    result = json.loads(done.stdout)
    accuracy = (result.get("check") or {}).get("accuracy", result.get("overall", {}).get("mean", 1))
    return f"scored only {accuracy:.0%}" if accuracy < _LEAST_ACCURACY else ""


def _check_commands(device: str) -> int:
    """Print how each fares, and return how many failed."""
    lines = [f"-m boildown {line} --device {device}" for line in _ON_THE_DEVICE]
    lines += [f"-m boildown {line}" for line in _ON_THE_HOST]
    ranks = 2 if device == "cpu" else torch.cuda.device_count()
    launcher, kind = f"-m torch.distributed.run --standalone --nproc-per-node {ranks}", device.partition(":")[0]
    lines.append(f"{launcher} -m boildown distill {_BRIEF} -o ranks.safetensors --device {kind}")
    deadline = time.monotonic() + _MOST_SECONDS

    def fails(line: str) -> bool:
        started = time.monotonic()
        problem = _problem(shlex.split(line), max(0, deadline - started))
        print(f"{'FAILED' if problem else 'ok':6} {time.monotonic() - started:4.0f} s  python {line}  {problem}")
        return bool(problem)

    making = [line for line in lines if "boildown distill" in line]  # The others read what these write.
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 2)) as pool:
        return sum(pool.map(fails, making)) + sum(pool.map(fails, [line for line in lines if line not in making]))


def _step_times(shape: tuple[int, int, int], classes: int, ipc: int, device: str, choices: dict) -> tuple[float, float]:
    """Seconds for one step, and how many of them a GPU spends in kernels."""
    data = boildown.read(patterns(Path(f"{shape[0]}-{classes}.npz"), 2000, shape, classes))
    plan = Request.of(ipc, "frepo", {}, device=device, **choices).plan(data)
    distiller, count = plan.maker.start(plan, data, None).stepper, 1 if device == "cpu" else 20

    def steps() -> None:
        for _ in range(count):
            distiller.step(0.0)
        distiller.read_losses()  # Waits for the device.

    with plan.task.hardware.without_tf32():
        seconds = median_seconds(steps) / count
        if device == "cpu":
            return seconds, seconds
        with profile() as trace:
            steps()
    kernels = (event for event in trace.events() if event.device_type == DeviceType.CUDA)
    return seconds, sum(event.time_range.elapsed_us() for event in kernels) / 1e6 / count


def device(options: Namespace, scratch: Path) -> None:
    """Run every command on --device and time its steps, on generated data. It changes no table."""
    plain, rows = plain_step(options.device)["seconds"], []
    os.environ["BOILDOWN_CACHE"] = str(scratch / "cache")
    with chdir(scratch), boildown.quiet():
        _write_inputs()
        failures = _check_commands(options.device)
        for title, shape, classes, ipc, choices in _STEPS:
            with patch.object(Replayer, "enabled", True):
                replayed = _step_times(shape, classes, ipc, options.device, choices)[0]
            seconds, busy = _step_times(shape, classes, ipc, options.device, choices)
            lead = f"{plain / seconds:.1f}x" if choices.get("preset") == "paper" else ""
            rows.append((title, f"{1000 * seconds:.1f}", lead, f"{busy / seconds:.0%}", f"{1000 * replayed:.1f}"))
    print(
        table(("One step", "ms", f"Against plain PyTorch's {1000 * plain:.1f} ms", "Device busy", "Replayed, ms"), rows)
    )
    if failures:
        sys.exit(f"{failures} of the commands failed.")


BENCHMARKS = {"device": device}
