import os
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import class_folders, contents, encoded, patterns, write

import boildown
from boildown.api.auditing import _pipeline
from boildown.api.options import parse_time
from boildown.api.planning import Request
from boildown.engine import checkpoint, schedule
from boildown.engine.loop import Distiller
from boildown.evaluation.pairing import data_for
from boildown.training.statistics import is_mirror_safe

SHORT = {"ipc": 2, "steps": 8, "check": False}


def made(data, name="set", **options):
    boildown.distill(data, f"{name}.safetensors", **SHORT | options)
    return Path(f"{name}.safetensors").read_bytes()


@pytest.mark.parametrize("options", [{}, {"preset": "paper", "set": {"width": 4}}, {"boost": True}])
def test_the_seed_alone_decides_the_bytes(toy, options):
    first = made(toy, "a", **options)
    torch.manual_seed(123)
    before = torch.get_rng_state()
    assert made(toy, "b", **options) == first != made(toy, "c", seed=1, **options)
    assert torch.equal(before, torch.get_rng_state())


def test_the_test_split_changes_no_byte():
    train, (images, labels) = patterns([20, 20]), patterns([9, 9], seed=1)
    assert made(train, "a", test=(images, labels)) == made(train, "b", test=(255 - images, labels[::-1]))


def interrupted(data, at, number=signal.SIGINT, **options):
    def stop(report):
        if report.stage == "Distilling" and report.fraction == at / 8:
            os.kill(os.getpid(), number)

    with boildown.watch(stop), pytest.raises(KeyboardInterrupt):
        made(data, **options)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_carries_on_to_the_same_bytes(toy, number):
    interrupted(toy, 3, number, sampler="loss")
    reports = []
    with boildown.watch(reports.append):
        resumed = made(toy, sampler="loss")
    assert sum(report.stage == "Distilling" for report in reports) == 5
    assert sorted(os.listdir()) == ["set.png", "set.safetensors"]
    assert resumed == made(toy, "unbroken", sampler="loss")


def test_a_changed_or_damaged_run_is_named_not_mixed_in(toy):
    interrupted(toy, 3)
    with pytest.raises(boildown.InputError, match=r"ridge \(was .*, now 0.5\)"):
        made(toy, set={"ridge": 0.5})
    with pytest.raises(boildown.InputError, match="the data"):
        made(patterns([40, 40, 40], seed=1))
    write("set.safetensors.checkpoint", Path("set.safetensors.checkpoint").read_bytes()[:-4] + b"oops")
    with pytest.raises(boildown.InputError, match="damaged"):
        made(toy)


def test_outputs_are_protected(toy):
    with checkpoint.sole_writer(Path("set.safetensors")), pytest.raises(boildown.InputError, match="Another run"):
        made(toy)
    write("set.png", mine := encoded(np.zeros((4, 4), np.uint8)))
    first = made(toy)
    with pytest.raises(boildown.InputError, match="overwrite=True"):
        made(toy, seed=1)
    assert made(toy, seed=1, overwrite=True) != first
    assert Path("set.png").read_bytes() == mine and sorted(os.listdir()) == [
        "set.grid.png",
        "set.png",
        "set.safetensors",
    ]


def test_a_timed_run_completes_its_schedule_on_a_simulated_clock(toy, monkeypatch):
    now, seen = [0.0], []
    monkeypatch.setattr(schedule.time, "monotonic", lambda: now[0])
    monkeypatch.setattr("boildown.api.distilling.monotonic", lambda: now[0])

    def step(self, progress):
        seen.append(progress)
        self.steps, now[0] = self.steps + 1, now[0] + 2

    monkeypatch.setattr(Distiller, "step", step)
    summary = boildown.distill(toy, ipc=1, time="1m", check=False).summary
    assert (summary["steps"], summary["seconds"], summary["seconds_per_step"]) == (30, 60, 2)
    assert seen == pytest.approx([i / 30 for i in range(30)], abs=1e-4)


@pytest.mark.parametrize(
    ("text", "seconds"), [(90, 90), ("90s", 90), ("5m", 300), ("2H", 7200), ("1h 30m", 5400), (".5", 0.5)]
)
def test_times(text, seconds):
    assert parse_time(text) == seconds


@pytest.mark.parametrize("shape", [(28, 28, 3), (8, 8), (8, 8, 3), (10, 22)])
def test_unusual_shapes_with_two_classes_and_a_constant_channel(shape):
    images, labels = patterns([30, 30], shape)
    images[..., -1] = 7
    data = boildown.read((images, labels))
    model = boildown.distill(data, ipc=1, steps=10, check=False).fit()
    assert torch.equal(model(next(data.test.chunks())).argmax(1), data.test.labels)


def test_mirror_safety_follows_the_data():
    images, labels = patterns([200, 200])
    assert not is_mirror_safe(boildown.read((images, labels)).train)
    mirrored = np.where(np.random.default_rng(0).random((400, 1, 1, 1)) < 0.5, images, images[:, :, ::-1])
    assert is_mirror_safe(boildown.read((mirrored, labels)).train)


def test_evaluate_uses_the_recorded_holdout_even_after_the_source_changes():
    class_folders("data", "ab", each=30)
    before = boildown.read("data")
    small = boildown.distill("data", **SHORT)
    same = data_for(small, "data")
    assert contents(same, same.test) == contents(before, before.test)
    for path in sorted(Path("data").glob("*/*"))[::3]:
        path.unlink()
    class_folders("more", "ab", each=30, seed=1)
    for path in Path("more").glob("*/*"):
        path.rename(Path("data", path.parent.name, f"new{path.name}"))
    after = data_for(small, "data")
    assert len(after.test) and set(contents(after, after.test)).isdisjoint(contents(before, before.train))


def test_a_set_made_from_a_training_split_is_never_tested_on_it(toy):
    as_floats = next(toy.train.chunks()), toy.train.labels
    for source in (toy.train, as_floats):
        trained_on, paired = boildown.read(source), data_for(boildown.distill(source, **SHORT), toy)
        assert len(paired.test) and set(contents(paired, paired.test)).isdisjoint(
            contents(trained_on, trained_on.train)
        )
    picked = boildown.distill(toy.train, method="herding", ipc=3, check=False)
    assert torch.equal(picked.images, toy.train.images(picked.indices))


def test_a_diverged_run_leaves_nothing_behind(toy, monkeypatch):
    write("set.safetensors.checkpoint", "")
    monkeypatch.setattr(checkpoint.Checkpoint, "restore", lambda *_: 0.0)
    with pytest.raises(boildown.InputError, match=r"by step 21, .*image_lr"):
        made(toy, steps=300, protocol="quick", set={"image_lr": 1e30, "whitening": "none", "clamp": False})
    assert not os.listdir()


def test_evaluate_refuses_to_test_on_training_images():
    train, test = patterns([20, 20]), patterns([5, 5], seed=1)
    small = boildown.distill(train, test=test, **SHORT)
    for options in ({}, {"test": train}):
        with pytest.raises(boildown.InputError, match="test=DATA"):
            boildown.evaluate(small, train, **options)


def test_evaluate_matches_classes_by_name_and_reports_balanced_accuracy(small):
    images, labels = patterns([30, 10, 10], seed=1)
    labels[-10:] = 0  # Wrong on purpose, so the set scores 30 of 40 on this class.
    others = patterns([30, 10, 10], seed=2)[0]
    np.savez("reordered.npz", x_train=others, y_train=2 - labels, x_test=images, y_test=2 - labels, classes=list("210"))
    result = boildown.evaluate(small, "reordered.npz", network="cnn", runs=1, baseline=False)["results"][0]
    assert result["per_class"] == pytest.approx({"0": 0.75, "1": 1}, abs=0.1)
    assert result["balanced"] == pytest.approx(np.mean(list(result["per_class"].values())))
    assert result["mean"] == pytest.approx(0.8 * result["per_class"]["0"] + 0.2 * result["per_class"]["1"])


@pytest.mark.parametrize("protocol", ["plain", "quick", "frepo"])
def test_the_recipe_does_not_depend_on_the_length_of_the_run(toy, protocol):
    lengths = [(seconds, {}) for seconds in (None, 1, 119, 120, 9000)] + [(None, {"steps": n}) for n in (2999, 3000)]
    plans = [Request.of(2, "frepo", steps, seconds=seconds, protocol=protocol).plan(toy) for seconds, steps in lengths]
    assert len({replace(plan.settings, steps=0) for plan in plans}) == 1


@pytest.mark.parametrize("protocol", ["plain", "quick"])
def test_lira_repeats_the_run_that_made_the_set(toy, protocol):
    small = boildown.distill(toy, ipc=20, steps=5, protocol=protocol, set={"ridge": 0.3}, check=False)
    assert torch.equal(_pipeline(small, "cpu")(toy, 0).images, small.images)


@pytest.mark.parametrize("protocol", ["plain", "quick"])
def test_a_step_moves_only_its_own_images_and_a_pass_moves_them_all(toy, protocol):
    plan = Request.of(6, "frepo", {"max_examples": 6}, protocol=protocol, device="cpu").plan(toy)
    distiller = plan.maker.start(plan, toy, None).stepper
    images, moves = distiller.codes.form.whitened, []
    for _ in range(6):
        before = images.detach().clone()
        distiller.step(0.0)
        moves.append((images != before).flatten(1).any(1).view(3, 6))
    passes = torch.stack(moves).view(2, 3, 3, 6)
    assert passes.sum(3).eq(2).all() and passes.sum(1).eq(1).all() and not passes[0].equal(passes[1])
