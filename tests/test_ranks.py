"""Real processes on loopback."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import tiny_models
import torch
from ranks_worker import CASES, results, tiny_model

import boildown
from boildown.core.world import World


def torchrun(ranks, *arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*launcher, "--nproc-per-node", ranks, *arguments]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=240)


@pytest.fixture(scope="module")
def worlds(tmp_path_factory):
    """The same work done alone and by three ranks, which divide nothing evenly."""
    alone, shared = tmp_path_factory.mktemp("alone"), tmp_path_factory.mktemp("shared")
    tiny_models.vit(tiny_model())
    done = torchrun(3, Path(__file__).with_name("ranks_worker.py"), shared)
    assert done.returncode == 0, done.stderr
    ranks = [json.loads((shared / f"rank{rank}.json").read_text()) for rank in range(3)]
    return alone, results(alone), shared, ranks


@pytest.mark.parametrize("case", CASES)
def test_three_ranks_make_the_set_that_one_makes(worlds, case):
    one, three = (boildown.load(folder / f"{case}.safetensors") for folder in worlds[::2])
    assert not torch.equal(one.images, CASES[case](None, steps=0).images)
    torch.testing.assert_close(three.history, one.history, rtol=2e-3, atol=1e-5)
    assert (three.images - one.images).abs().mean() < 1e-4
    torch.testing.assert_close(three.targets, one.targets, rtol=0, atol=1e-3)


def test_every_rank_gets_the_scores_and_errors_that_one_gets(worlds):
    _, alone, shared, ranks = worlds
    assert ranks[0] == ranks[1] == ranks[2]
    assert ranks[0]["accuracies"] == pytest.approx(alone["accuracies"], abs=0.05) and len(alone["accuracies"]) == 4
    assert ranks[0]["compared"] == alone["compared"] == ["dm", "random"]
    assert "already exists" in ranks[0]["error"] and (shared / "comparison/report.html").exists()


def test_a_run_stopped_on_one_rank_carries_on_in_a_world_of_another_size(worlds):
    alone, _, shared, ranks = worlds
    assert ranks[0]["stopped"]
    reports = []
    with boildown.watch(reports.append):
        resumed = CASES["frepo"](shared / "stopped.safetensors")
    assert [report.point[0] for report in reports if report.point] == [3, 4]
    assert (resumed.images - boildown.load(alone / "frepo.safetensors").images).abs().mean() < 1e-4


def test_the_command_prints_and_writes_once(toy_file):
    done = torchrun(2, "-m", "boildown", "distill", toy_file, "--ipc", 2, "--time", "1s", "--no-check", "--json")
    assert json.loads(done.stdout)["examples"] == 6 and done.stderr.count("Saved") == 1
    assert sorted(path.name for path in Path().iterdir()) == ["toy-ipc2.png", "toy-ipc2.safetensors", "toy.npz"]


@pytest.mark.parametrize(("count", "size"), [(10, 3), (3, 3), (1024, 64), (0, 2)])
def test_the_ranks_rows_cover_each_row_once(count, size):
    assert [row for rank in range(size) for row in range(count)[World(rank, size).rows(count)]] == list(range(count))
