"""Reading a folder of JPEG files."""

import json
import os
import re
import shutil
import sys
import time
from argparse import Namespace
from pathlib import Path

import numpy as np
from PIL import Image


def plain_loop(folder: Path) -> np.ndarray:
    files = sorted(folder.glob("*/*.jpg"))
    return np.stack([np.asarray(Image.open(file).convert("RGB").resize((32, 32))) for file in files])


def _once(folder: Path) -> dict[str, float]:
    """Time a first and a second read, in a process that has only imported what reading needs."""
    import boildown.data.ingest
    import boildown.data.readers.detect

    private, seconds = [], []

    def note_memory(_: object) -> None:
        private.append(int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]))

    for _ in range(2):
        start = time.perf_counter()
        with boildown.watch(note_memory):
            boildown.inspect(folder, size=32)
        seconds.append(time.perf_counter() - start)
    start = time.perf_counter()
    plain_loop(folder)
    return {"first": seconds[0], "second": seconds[1], "plain": time.perf_counter() - start, "private": max(private)}


def reading(options: Namespace, scratch: Path) -> None:
    """A JPEG folder, ten copies of it, and the same photos enlarged, beside a plain Pillow loop."""
    from benchmarks.harness import measured, publish

    files = sorted(Path(options.photos).glob("*/*.jpg"))
    for file in files:
        for copy in range(10):
            (scratch / "tenfold" / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, scratch / "tenfold" / file.parent.name / f"{copy}-{file.name}")
    for file in files[::3]:
        (scratch / "large" / file.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(file).convert("RGB").resize((1024, 768)).save(scratch / "large" / file.parent.name / file.name)
    os.sync()
    rows = []
    for name, folder in (
        ("Photos", options.photos),
        ("Ten times as many", scratch / "tenfold"),
        ("1024x768", scratch / "large"),
    ):
        runs = [
            measured("-m", "benchmarks.reading", folder, env={"BOILDOWN_CACHE": str(scratch / f"cache-{name}-{i}")})
            for i in range(3)
        ]
        plain, first, second, private = (
            np.median([run[key] for run in runs]) for key in ("plain", "first", "second", "private")
        )
        count = len(list(Path(folder).glob("*/*.jpg")))
        rows.append(
            (
                name,
                f"{count:,}",
                f"{plain:.2f}",
                f"{first:.2f}",
                f"{plain / first:.1f}x",
                f"{second:.3f}",
                f"{private / 1024:.0f}",
            )
        )
    header = ("Folder", "Files", "Plain loop, s", "First read, s", "Speed-up", "Second read, s", "Private MiB")
    publish("reading", header, rows)


BENCHMARKS = {"reading": reading}

if __name__ == "__main__":
    print(json.dumps(_once(Path(sys.argv[1]))))
