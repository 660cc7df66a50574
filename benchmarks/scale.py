"""Kills, several processes and large inputs."""

import json
import random
import subprocess
import sys
import time
from argparse import Namespace
from pathlib import Path

import numpy as np

from benchmarks.generated import idx_noise
from benchmarks.harness import measured, publish

_EAGER = "import boildown.cli.main as m, boildown.engine.schedule as s; s.CHECKPOINT_SECONDS = -1; m.main()"


def _noise(path: Path, count: int, classes: int, shape: tuple[int, ...]) -> Path:
    images = np.random.default_rng(0).integers(0, 256, (count, *shape), dtype=np.uint8)
    np.savez(path, images=images, labels=np.arange(count) % classes)
    return path


def kills(options: Namespace, scratch: Path) -> None:
    """Twenty runs on digits, each killed at a random moment and run again. They checkpoint after every step."""
    chance = random.Random(0)

    def start(name: object) -> subprocess.Popen:
        arguments = ["distill", "digits", "--steps", "30", "--no-check", "-o", f"{scratch}/{name}/set.safetensors"]
        return subprocess.Popen([sys.executable, "-c", _EAGER, *arguments], stdout=subprocess.DEVNULL)

    def steps_begin(process: subprocess.Popen, name: object) -> float:
        while process.poll() is None and not (scratch / f"{name}/set.safetensors.checkpoint").exists():
            time.sleep(0.005)
        return time.perf_counter()

    began = steps_begin(unbroken := start("unbroken"), "unbroken")
    while unbroken.poll() is None and not (scratch / "unbroken/set.safetensors").exists():
        time.sleep(0.005)
    length, number, killed, writing, same = time.perf_counter() - began, 0, 0, 0, 0
    unbroken.wait()
    while killed < 20:
        folder = scratch / str(number := number + 1)
        steps_begin(process := start(number), number)
        time.sleep(chance.uniform(0, length))
        process.kill()
        process.wait()
        if (folder / "set.safetensors").exists():  # It had finished, so there is nothing to resume.
            continue
        killed, writing = killed + 1, writing + any(folder.glob(".*.part"))
        if start(number).wait() == 0:
            same += (folder / "set.safetensors").read_bytes() == (scratch / "unbroken/set.safetensors").read_bytes()
    header = ("Runs killed", "During a write", "Ended with the unbroken run's bytes")
    publish("kills", header, [(killed, writing, same)])


def ranks(options: Namespace, scratch: Path) -> None:
    """FRePo's paper step in one process of one thread, and in two."""
    data, rows = _noise(scratch / "noise.npz", 5000, 10, (28, 28)), []
    for count in (1, 2):
        launcher = (
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--local-addr",
            "127.0.0.1",
            "--nproc-per-node",
            count,
        )
        arguments = ("distill", data, "--preset", "paper", "--steps", 7, "--no-check", "--device", "cpu", "--json")
        output = ("-o", scratch / f"{count}.safetensors")
        rows.append(measured(*launcher, "-m", "boildown", *arguments, *output, env={"OMP_NUM_THREADS": "1"}))
    paces = [run["seconds_per_step"] for run in rows]
    table = [(count, f"{pace:.2f}", f"{paces[0] / pace:.2f}x") for count, pace in enumerate(paces, 1)]
    publish("ranks", ("One-thread ranks", "Seconds a step", "Speed"), table)


def with_private_peak(*arguments: object, cache: Path) -> dict:
    """Run a command, and watch the memory that is its own. Mapped files are left out: the system can drop them."""
    launch = ["env", f"BOILDOWN_CACHE={cache}", sys.executable, "-m", "boildown", *map(str, arguments), "--json"]
    peak = 0
    with subprocess.Popen(launch, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peak = max([peak, *(int(line.split()[1]) for line in lines if line.startswith("RssAnon"))])
            time.sleep(0.02)
        return json.loads(process.stdout.read()) | {"private_gib": peak / 2**20}


def large(options: Namespace, scratch: Path) -> None:
    """ImageNet's shapes on generated data, from a cold cache. Needs Linux, and 32 GB of disk."""
    cases = [("1,280,000 of 64 px", 1000, 2, idx_noise(scratch / "imagenet", 1_280_000, 64, 1000))]
    cases += [
        (f"500 of {side} px", 10, 10, _noise(scratch / f"{side}.npz", 500, 10, (side, side, 3))) for side in (128, 224)
    ]
    rows = []
    for name, classes, ipc, data in cases:
        output = scratch / f"{name}.safetensors"
        choices = "--ipc", ipc, "--steps", 3, "--protocol", "quick", "--no-check"
        run = with_private_peak("distill", data, *choices, "-o", output, cache=scratch)
        rows.append(
            (name, classes, ipc, f"{run['seconds']:.0f}", f"{run['seconds_per_step']:.1f}", f"{run['private_gib']:.1f}")
        )
    publish("large", ("Images", "Classes", "ipc", "Seconds in all", "Seconds a step", "Private GiB"), rows)


BENCHMARKS = {"kills": kills, "ranks": ranks, "large": large}
