"""Every command, method, form and reader, on a small input and on one ten times larger."""

import os
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import boildown
from benchmarks.generated import write_layouts
from benchmarks.harness import command, publish
from boildown.forms import FORMS
from boildown.inits import SELECTORS
from boildown.methods import METHODS

_COUNTS = 3000, 30_000


class Job(NamedTuple):
    title: str
    name: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def flags(self) -> Iterator[Any]:
        for key, value in self.options.items():
            yield from [f"--no-{key}"] if value is False else [f"--{key}", value]


def _jobs(layouts: dict[str, Path], out: Path) -> Iterator[Job]:
    for name, path in layouts.items():
        yield Job(f"`inspect {name}`", "inspect", (path,), {})
    data, small = layouts["data.npz"], out / "frepo.safetensors"
    choices = [("method", name) for name in (*METHODS, *SELECTORS)] + [("form", name) for name in list(FORMS)[1:]]
    for key, name in choices:
        options = {key: name, "output": out / f"{name}.safetensors", "check": False}
        yield Job(
            f"`distill --{key} {name}`", "distill", (data,), options | ({} if name in SELECTORS else {"steps": 10})
        )
    for name in ("x.npz", "x.parquet", "folder"):
        yield Job(f"`export {name}`", "export", (small, out / name), {})
    yield Job("`merge`", "merge", (small, out / "dm.safetensors"), {"output": out / "merged.safetensors"})
    yield Job("`evaluate`", "evaluate", (small, data), {"runs": 1})
    yield Job("`report`", "report", (small,), {"output": out / "report.html", "data": data, "runs": 1})
    yield Job("`compare`", "compare", (data,), {"output": out / "cells", "method": "frepo", "steps": 10, "runs": 1})
    yield Job("`continual`", "continual", (data,), {"stages": 2, "orders": 1, "ipc": 2, "steps": 10})
    yield Job("`audit`", "audit", (small, data), {})


def everything(options: Namespace, scratch: Path) -> None:
    """Each command and its Python function, on 3,000 and on 30,000 generated images."""
    rows: dict[str, list[str]] = {}
    for count in _COUNTS:
        layouts = write_layouts(scratch / f"data{count}", count)
        by_command, by_python = (scratch / f"{route}{count}" for route in ("command", "python"))
        for job, twin in zip(_jobs(layouts, by_command), _jobs(layouts, by_python), strict=True):
            run = command(job.name, *job.arguments, *job.flags(), env={"BOILDOWN_CACHE": str(by_command / "cache")})
            with patch.dict(os.environ, BOILDOWN_CACHE=str(by_python / "cache")):
                start = time.perf_counter()
                getattr(boildown, twin.name)(*twin.arguments, **twin.options)
            cells = f"{run['wall']:.1f}", f"{time.perf_counter() - start:.2f}", f"{run['peak_gb']:.2f}"
            rows.setdefault(job.title, []).extend(cells)
            print(count, job.title, *cells, flush=True)
    table = [(title, *(f"{row[i]} / {row[i + 3]}" for i in range(3))) for title, row in rows.items()]
    publish("everything", ("3,000 / 30,000 images", "The command, s", "From Python, s", "Peak GB"), table)


BENCHMARKS = {"everything": everything}
