"""Kills, full disks, and jobs that cannot fit."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import boildown
from boildown.core import tensorfile
from boildown.core.hardware import Hardware
from boildown.engine import schedule

SHORT = {"ipc": 2, "steps": 8, "check": False}
# Checkpoints after every step, and dies once the chosen write has put half of its bytes on disk.
DIES_WRITING = """
import os, signal, sys
import boildown
from boildown.core import tensorfile
from boildown.engine import schedule
schedule.CHECKPOINT_SECONDS, save, writes = -1, tensorfile.save_file, []
def save_half(tensors, path, metadata):
    save(tensors, path, metadata=metadata)
    writes.append(path)
    if len(writes) == int(sys.argv[1]):
        os.truncate(path, os.path.getsize(path) // 2)
        os.kill(os.getpid(), signal.SIGKILL)
tensorfile.save_file = save_half
boildown.distill("toy.npz", "set.safetensors", ipc=2, steps=8, check=False)
"""


def test_kills_in_the_middle_of_writes_change_no_byte(toy_file):
    for write in (4, 3):
        assert (
            subprocess.run([sys.executable, "-c", DIES_WRITING, str(write)], timeout=120).returncode == -signal.SIGKILL
        )
        assert any(Path().glob(".*.part")) and Path("set.safetensors.checkpoint").exists()
    for name in ("set", "unbroken"):
        boildown.distill(toy_file, f"{name}.safetensors", **SHORT)
    assert Path("set.safetensors").read_bytes() == Path("unbroken.safetensors").read_bytes()
    assert not any(Path().glob(".*"))


@pytest.mark.parametrize("failing", ["checkpoint", "set"])
def test_after_a_full_disk_the_same_command_carries_on(toy, monkeypatch, failing):
    write, written = tensorfile.save_file, []

    def fill_up(tensors, path, metadata):
        written.append(path)
        if len(written) > 3 and f'"kind":"{failing}"' in metadata["boildown"]:
            raise OSError(28, os.strerror(28))
        write(tensors, path, metadata=metadata)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="carries on"):
        patch.setattr(schedule, "CHECKPOINT_SECONDS", -1)
        patch.setattr(tensorfile, "save_file", fill_up)
        boildown.distill(toy, "set.safetensors", **SHORT)
    reports = []
    with boildown.watch(reports.append):
        resumed = boildown.distill(toy, "set.safetensors", **SHORT)
    assert sum(report.stage == "Distilling" for report in reports) < 8
    assert resumed.digest() == boildown.distill(toy, **SHORT).digest()


def test_a_job_that_cannot_fit_is_refused_before_it_starts(toy, monkeypatch):
    reports = []
    monkeypatch.setattr(Hardware, "total_bytes", lambda _: 8e9)
    with boildown.watch(reports.append), pytest.raises(boildown.InputError, match=r"GB of memory.*`ipc`"):
        boildown.distill(toy, ipc=20_000, method="kip", preset="paper")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(1000, 900, 100))
    with boildown.watch(reports.append), pytest.raises(boildown.InputError, match="Free some space"):
        boildown.distill(toy, "set.safetensors")
    assert {report.stage for report in reports} <= {"Looking for look-alikes"} and not os.listdir()


@pytest.mark.parametrize("method", ["frepo", "mtt", "herding"])
def test_a_dry_run_writes_nothing_and_knows_the_sizes(command, toy_file, method):
    arguments = "distill", toy_file, "--method", method, "--ipc", 30, "--no-check"
    arguments += () if method == "herding" else ("--steps", 1)
    arguments += ("--set", "interval=1", "--set", "unroll=2") if method == "mtt" else ()
    predicted = command(*arguments, "--dry-run", "--json")
    assert os.listdir() == [toy_file] and "dry run" in command(*arguments, "--dry-run")
    made = command(*arguments, "--json")
    assert (predicted["examples"], predicted["steps"]) == (made["examples"], made["steps"])
    assert predicted["file_bytes"] == pytest.approx(Path(made["path"]).stat().st_size, rel=0.2)
