"""Budgets in bytes, and the size of default files."""

import re
import signal
from functools import partial
from pathlib import Path

import pytest
import torch
from samples import patterns, rng
from torch.testing import assert_close

import boildown
from boildown.api.options import parse_budget
from boildown.api.planning import Request
from boildown.engine import ending
from boildown.engine.copies import _imitate, neighbours
from boildown.evaluation import scoring
from boildown.evaluation.compressed import compressed
from boildown.forms import FORMS
from boildown.methods.frepo import FRePo
from boildown.ops.likeness import copy_excess
from boildown.ops.whitening import Whitening
from boildown.pages.reports import reproducing_command

BRIEF = {"steps": 3, "check": False, "set": {"width": 4}}


@pytest.fixture(scope="module")
def data():
    return boildown.read(patterns([100] * 3, (16, 16, 3)))


def size_of(path="set.safetensors"):
    return Path(path).stat().st_size


def assert_stored_exactly(small):
    loaded = boildown.load("set.safetensors")
    assert torch.equal(loaded.images, small.images) and torch.equal(loaded.targets, small.targets)
    assert loaded.file_size() == size_of()


@pytest.mark.parametrize(
    ("text", "size"), [(4000, 4000), ("120kB", 120_000), (" 1.5 mb", 1_500_000), ("2KiB", 2048), ("8.2k", 8200)]
)
def test_sizes_are_read_as_people_write_them(text, size):
    assert parse_budget(None, text)[1] == size


@pytest.mark.parametrize(("ipc", "text"), [(None, "0"), (None, -5), (None, "12 apples"), (None, True), (10, "9kB")])
def test_other_sizes_are_refused(ipc, text):
    with pytest.raises(boildown.InputError, match=r"Give (a positive one|one of them)"):
        boildown.distill("nowhere", ipc=ipc, bytes=text)


@pytest.mark.parametrize("protocol", ["plain", "quick"])
@pytest.mark.parametrize("choice", [*({"form": form} for form in FORMS), {"method": "kip"}, {"method": "dm"}])
def test_a_file_fills_its_budget_and_never_passes_it(data, protocol, choice):
    small = boildown.distill(data, "set.safetensors", bytes="7kB", protocol=protocol, **choice, **BRIEF)
    assert 6500 < size_of() <= 7000
    assert_stored_exactly(small)
    assert protocol != "plain" or torch.equal(small.images, (small.images.clamp(0, 1) * 255).round() / 255)


def test_a_selector_compresses_its_picks(data):
    small = boildown.distill(data, "set.safetensors", bytes="7kB", method="random", check=False)
    nearest = torch.cdist(small.images.flatten(1), next(data.train.chunks()).flatten(1)).argmin(1)
    assert 6500 < size_of() <= 7000 and torch.equal(nearest, small.indices)


@pytest.mark.parametrize(
    ("counts", "shape", "protocol", "form"),
    [
        ([5] * 2, (24, 24, 3), "quick", "pixels"),
        ([5] * 40, (8, 8), "quick", "pixels"),
        ([30] * 2, (6, 6), "plain", "haba"),
    ],
)
def test_too_small_a_budget_is_refused_with_the_smallest_that_fits(counts, shape, protocol, form):
    source, options = boildown.read(patterns(counts, shape)), BRIEF | {"protocol": protocol, "form": form}
    with pytest.raises(boildown.InputError, match="smallest budget") as refusal:
        boildown.distill(source, bytes=500, **options)
    smallest = int(re.search(r"bytes=(\d+)", str(refusal.value))[1])
    with pytest.raises(boildown.InputError, match=str(smallest)):
        boildown.distill(source, bytes=smallest - 1, **options)
    small = boildown.distill(source, "set.safetensors", bytes=smallest, **options)
    assert size_of() <= smallest and small.images.std(0).mean() > 0.01


def test_more_bytes_or_time_buy_more_images_and_the_settings_repeat_a_timed_run(data):
    def made(size, **options):
        return boildown.distill(data, bytes=size, check=False, **options)

    timed = made("9kB", time=0.1)
    assert len(made("5kB", steps=0)) < len(made("9kB", steps=0)) > len(timed)
    assert len(made("9kB", set=timed.run.settings | {"steps": 0})) == len(timed)
    command = reproducing_command(timed.run, timed.shape)
    assert "--bytes 9000" in command and "--ipc" not in command


def test_the_method_sees_rounded_images_and_they_still_learn(data):
    seen = []

    class Watching(FRePo):
        def loss(self, synthetic, real, rng):
            seen.append(synthetic.x.detach().clone())
            return super().loss(synthetic, real, rng)

    options = {"method": Watching, "bytes": "6kB", "protocol": "quick", "steps": 40, "check": False}
    small = boildown.distill(data, set={"width": 4, "whitening": "none"}, **options)
    grid = small.storage.pieces[0].codes["images"].grid
    spectra = (grid.in_steps(Whitening(small.whitening).undo(seen[-1]))).abs()
    assert ((spectra < 1e-2) | (spectra > 0.5)).all() and (spectra > 0.5).any()
    assert small.history[-1][1] < 0.8 * small.history[0][1]


def test_the_gradient_through_the_spectral_likeness_points_the_way_of_the_true_one(data):
    plan = Request.of(1, "frepo", {"width": 4}, protocol="quick", bytes=9000).plan(data)
    form = plan.maker.start(plan, data, None).stepper.codes
    direction = torch.randn(form().shape, generator=rng())
    cheap, true = (
        torch.autograd.grad((x * direction).sum(), form.form.whitened)[0].flatten()
        for x in (form(), form.whiten(form.images()))
    )
    assert_close(form(), form.whiten(form.images()), atol=1e-4, rtol=0)
    assert torch.cosine_similarity(cheap, true, dim=0) > 0.7


def test_an_interrupted_run_ends_in_the_same_file(data):
    options = BRIEF | {"bytes": "6kB", "protocol": "quick", "steps": 24}
    boildown.distill(data, "whole.safetensors", **options)
    with pytest.raises(KeyboardInterrupt), boildown.watch(stop_at_step_16):
        boildown.distill(data, "set.safetensors", **options)
    with pytest.raises(boildown.InputError, match="bytes"):
        boildown.distill(data, "set.safetensors", **options | {"bytes": 6001})
    boildown.distill(data, "set.safetensors", **options)
    assert Path("set.safetensors").read_bytes() == Path("whole.safetensors").read_bytes()


def stop_at_step_16(report):
    if report.point and report.point[0] == 16:
        signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("budget", [{"ipc": 4}, {"ipc": 4, "form": "tiles"}, {"bytes": "9kB"}])
def test_the_stored_images_are_the_ones_cleared_of_near_copies(data, budget, monkeypatch):
    remove, cleared = ending.remove_copies, []

    def after_planting_one(form, split, *rest):
        images = form.images().detach().clone()
        images[0] = split.images(split.members[0][:1])[0]
        _imitate(form, images)
        count = remove(form, split, *rest)
        cleared.append(form.images().detach())
        return count

    monkeypatch.setattr(ending, "remove_copies", after_planting_one)
    small = boildown.distill(data, "set.safetensors", protocol="quick", **budget, **BRIEF)
    own, view = small.images[small.labels == 0], partial(FORMS[small.form].as_stored, small.codes)
    assert small.summary["near_copies_moved"] >= 1
    assert (copy_excess(own, neighbours(own, data.train, 0, view)) <= 0).all()
    assert (boildown.load("set.safetensors").images - cleared[-1]).abs().max() < 1e-4 and size_of() <= 9000


def test_cleaning_that_costs_bytes_is_paid_for(data, monkeypatch):
    calls = []

    def add_clutter(form, split, *rest):
        images = form.images().detach()
        calls.append(form.assign(images + 0.1 * (not calls) * torch.randn(images.shape, generator=rng())))
        return [0]

    monkeypatch.setattr(ending, "remove_copies", add_clutter)
    boildown.distill(data, "set.safetensors", bytes="6kB", protocol="quick", **BRIEF)
    assert len(calls) > 1 and 5500 < size_of() <= 6000


@pytest.mark.parametrize("form", FORMS)
def test_a_default_file_is_an_eighth_of_float32_and_close_to_it(data, form):
    settings = {"width": 4, "whitening": "spectral"}
    options = BRIEF | {"ipc": 20, "protocol": "quick", "form": form, "set": settings}
    small = boildown.distill(data, "set.safetensors", **options)
    exact = boildown.distill(data, **options | {"set": settings | {"bits": 32}})
    assert size_of() <= 4 * small.stored_values / 8 and exact.file_size() > 3 * exact.stored_values
    assert_stored_exactly(small)
    ours, theirs = (Whitening(exact.whitening)(one.images) for one in (small, exact))
    assert 0 < (ours - theirs).norm() < 0.25 * theirs.norm()
    assert 0 < (small.targets - exact.targets).abs().max() < 0.06 and small.targets.sum(1).abs().max() < 1e-6


def test_a_plain_file_loses_nothing(data):
    small = boildown.distill(data, "set.safetensors", ipc=10, **BRIEF)
    exact = boildown.distill(data, ipc=10, **BRIEF | {"set": {"width": 4, "bits": 32}})
    assert torch.equal(boildown.load("set.safetensors").images, exact.images) and size_of() < 1.1 * small.stored_values


def test_merged_sets_keep_their_images_and_take_no_more_than_apart(data):
    choices = [
        {"bytes": "6kB", "protocol": "quick"},
        {"ipc": 2, "form": "basis", "protocol": "quick"},
        {"bytes": "6kB"},
    ]
    first, second, third = parts = [boildown.distill(data, **choice, **BRIEF) for choice in choices]
    boildown.merge(first, second, output="two.safetensors")
    merged = boildown.merge(third, "two.safetensors", output="set.safetensors")
    assert_stored_exactly(merged)
    for c in range(3):
        wanted = torch.cat([part.images[part.labels == c] for part in (third, first, second)])
        assert torch.equal(merged.images[merged.labels == c], wanted)
    assert size_of() <= sum(part.file_size() for part in parts)
    assert merged.stored_values == sum(part.stored_values for part in parts)


@pytest.mark.parametrize("protocol", ["plain", "quick"])
def test_a_memory_keeps_its_images_and_shares_the_budget(data, protocol):
    first = boildown.distill(data, "first.safetensors", bytes="6kB", protocol=protocol, growing=True, **BRIEF)
    images, labels = patterns([60, 60], (16, 16, 3), seed=1)
    options = BRIEF | {"memory": "first.safetensors"}
    with pytest.raises(boildown.InputError, match=r"beside the memory's .* smallest budget"):
        boildown.distill((images, labels + 7), bytes="6kB", **options)
    grown = boildown.distill((images, labels + 7), "set.safetensors", bytes="11kB", **options)
    assert 10_500 < size_of() <= 11_000 and len(grown.classes) == 5
    assert torch.equal(boildown.load("set.safetensors").images[: len(first)], first.images)


@pytest.mark.parametrize("shape", [(3, 16, 24), (1, 28, 28)])
def test_real_images_are_compressed_as_finely_as_the_bytes_allow(shape):
    images = torch.rand(23, *shape, generator=rng()).cumsum(3).cumsum(2)
    images = images / images.amax((1, 2, 3), keepdim=True) * torch.rand(23, 1, 1, 1, generator=rng())
    (rough, few), (fine, many) = (compressed(images, (0.0, 1.0), size) for size in (900, 2000))
    assert 700 < few <= 900 < many <= 2000
    assert 0 < (fine - images).abs().mean() < (rough - images).abs().mean() < 0.03


def test_the_baselines_of_a_budget_in_bytes_get_those_bytes(data, hurried, monkeypatch):
    small, given = boildown.distill(data, "set.safetensors", bytes="5kB", protocol="quick", **BRIEF), []

    def watched(images, pixel_range, size):
        restored, taken = compressed(images, pixel_range, size)
        given.append((len(images), size, taken))
        return restored, taken

    monkeypatch.setattr(scoring, "compressed", watched)
    boildown.evaluate("set.safetensors", data, runs=1)
    assert len(given) >= 2
    assert all(count > len(small) and 0.8 * size < taken <= size == size_of() for count, size, taken in given)


def test_a_private_set_keeps_to_its_budget_with_its_guarantee():
    source = patterns([12] * 60, (8, 8))
    small = boildown.distill(source, "set.safetensors", bytes="6kB", epsilon=1, **BRIEF)
    assert small.privacy and len(small.origin.counts) == 60 and 5000 < size_of() <= 6000
