"""Painting for small networks."""

import logging
import signal

import pytest
import torch
from samples import CPU, patterns, rng, task
from torch import nn

import boildown
from boildown.api.planning import LEAST_PAINTED_IPC, Request
from boildown.engine.painting import crowd_painter
from boildown.engine.painting.canvas import SpectralCanvas
from boildown.engine.painting.crowds import choose_crowds
from boildown.engine.starts import starts_again
from boildown.networks.catalogue import build_network
from boildown.ops.likeness import CROWD
from boildown.ops.whitening import dct, spectrum_of
from boildown.training import teacher
from boildown.training.ensemble import Learners
from boildown.training.teacher import Teacher

PAINT = {"method": "paint", "ipc": 6, "steps": 30, "set": {"max_examples": 6}, "check": False}


@pytest.fixture(autouse=True)
def brief_teacher(monkeypatch):
    monkeypatch.setattr(Learners, "updates", lambda self, examples: 12)
    monkeypatch.setattr(teacher, "_CACHE_VERSION", "crowds")


class Misses:
    """A student that knows every image but some."""

    def __init__(self, missed):
        self.missed = missed

    def confidence(self, inputs, rows):
        return (~torch.isin(rows, self.missed)).float(), None


def test_a_whole_crowd_is_what_the_student_gets_wrong():
    train = boildown.read(patterns([100, 100])).train
    missed = torch.cat([rows[::5] for rows in train.members])
    judge, labels = Teacher.for_task(train, task((3, 8, 8), 2)), torch.tensor([0, 1])
    crowds = choose_crowds(judge, Misses(missed), labels, 1.0, rng())
    assert torch.isin(crowds.rows, missed).all() and torch.equal(train.labels[crowds.rows[:, 0]], labels)
    assert [len(rows.unique()) for rows in crowds.rows] == [CROWD, CROWD]


def test_copies_of_one_picture_count_once_in_a_crowd():
    images, labels = patterns([100, 100])
    images[:40] = images[0]
    train = boildown.read((images, labels), test=patterns([4, 4], seed=1)).train
    judge = Teacher.for_task(train, task((3, 8, 8), 2))
    for student in (None, Misses(torch.arange(40))):
        crowds = choose_crowds(judge, student, torch.zeros(3, dtype=torch.long), 1.0, rng())
        assert all(len(train.images(rows).flatten(1).unique(dim=0)) == CROWD for rows in crowds.rows)


def test_a_canvas_changes_only_in_the_colours_and_frequencies_that_the_data_has():
    waves = torch.cos(torch.pi * 3 * (torch.arange(8) + 0.5) / 8).expand(20, 3, 8, 8)
    canvas = SpectralCanvas(2, *spectrum_of([0.1 * waves * torch.randn(20, 1, 1, 1, generator=rng())]))
    canvas.begin(torch.full((2, 3, 8, 8), 0.5), rng())
    change = dct(canvas.finished() - 0.5)
    elsewhere = change.flatten(2).index_fill(2, torch.tensor(3), 0)
    assert change[:, :, 0, 3].abs().min() > 100 * elsewhere.abs().max()
    torch.testing.assert_close(change[:, 0], change[:, 2], atol=1e-4, rtol=0)


def test_painting_comes_nearer_its_aims_in_every_round_and_keeps_the_classes(toy):
    losses = []
    with boildown.watch(lambda report: report.point and losses.append(report.point[1])):
        small = boildown.distill(toy, **PAINT | {"steps": 60})
    means = torch.stack([toy.train.images(rows).mean(0) for rows in toy.train.members])
    assert torch.equal(torch.cdist(small.images.flatten(1), means.flatten(1)).argmin(1), small.labels)
    assert len(losses) == 59 and losses[17] < losses[0] / 2 and losses[-1] < losses[-17] / 2 and not small.real


def test_a_background_that_a_crowd_shares_stays_clean_and_a_mark_on_one_image_leaves_no_trace():
    images, labels = patterns([30, 30], (12, 12))
    images[:, :3] = 0
    images[[0, 30], 1, ::2] = 255
    small = boildown.distill((images, labels), test=patterns([4, 4], (12, 12), 1), **PAINT | {"ipc": 12})
    assert not small.summary["near_copies_moved"] and not small.images[:, :, :3].any() and small.images[:, :, 3:].any()


def test_a_stopped_painting_carries_on_to_the_same_set(toy, monkeypatch):
    unbroken, paint = boildown.distill(toy, **PAINT), crowd_painter.CrowdPainter._paint

    def stopping(painter, progress):
        if painter.steps == 14:
            signal.raise_signal(signal.SIGINT)
        return paint(painter, progress)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(crowd_painter.CrowdPainter, "_paint", stopping)
        boildown.distill(toy, "set.safetensors", **PAINT)
    assert torch.equal(boildown.distill(toy, "set.safetensors", **PAINT).images, unbroken.images)


def test_pictures_that_a_short_run_never_reached_are_still_of_their_class(toy):
    small = boildown.distill(toy, **PAINT | {"steps": 0})
    means = torch.stack([toy.train.images(rows).mean(0) for rows in toy.train.members])
    assert torch.equal(torch.cdist(small.images.flatten(1), means.flatten(1)).argmin(1), small.labels)


@pytest.mark.parametrize(
    ("ipc", "settings", "options", "method"),
    [
        (LEAST_PAINTED_IPC - 1, {}, {}, "frepo"),
        (LEAST_PAINTED_IPC, {}, {}, "paint"),
        (LEAST_PAINTED_IPC, {"steps": 5}, {"soft_labels": True}, "paint"),
        (LEAST_PAINTED_IPC, {"ridge": 1}, {}, "frepo"),
        (LEAST_PAINTED_IPC, {}, {"protocol": "quick"}, "frepo"),
        (LEAST_PAINTED_IPC, {}, {"private": True}, "frepo"),
        (LEAST_PAINTED_IPC, {}, {"form": "tiles"}, "frepo"),
        (LEAST_PAINTED_IPC, {}, {"growing": True}, "frepo"),
    ],
)
def test_large_plain_sets_are_painted_unless_an_option_needs_frepo(ipc, settings, options, method):
    assert Request.of(ipc, None, settings, **options).checked()[1].name == method


def test_compare_and_report_tell_the_truth_about_a_painted_set(toy, hurried, monkeypatch):
    monkeypatch.setattr("boildown.api.planning.LEAST_PAINTED_IPC", 2)
    table = boildown.compare(toy, "sizes", ipc=[1, 2], steps=1, runs=1, network="mlp")
    sets = {cell["method"]: boildown.load(f"sizes/{cell['name']}.safetensors") for cell in table["cells"]}
    assert {name: small.run.method for name, small in sets.items()} == {"frepo": "frepo", "paint": "paint"}
    assert starts_again(sets["paint"], toy.train) is None and starts_again(sets["frepo"], toy.train)


def pooling_cnn():
    return nn.Sequential(nn.Conv2d(3, 5, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(80, 3))


@pytest.mark.parametrize("options", [{"ipc": 2, "steps": 3, "check": False}, PAINT])
def test_naming_a_network_changes_who_trains_and_cannot_spoil_a_plain_set(toy, options):
    default, named = (boildown.distill(toy, network=network, **options) for network in (None, pooling_cnn))
    assert torch.equal(named.images, default.images) and named.protocol.recipe.network == "own:pooling_cnn"


@pytest.mark.parametrize(("name", "channels"), [("own:it", [5]), ("vgg", [4, 8, 16]), ("convnet", [4, 4]), ("mlp", [])])
def test_any_networks_maps_are_found_where_they_shrink(name, channels):
    network = build_network(name, 4, (3, 8, 8), 3, CPU, rng(), {"own:it": pooling_cnn}).frozen()
    read, sizes = network.reader(moments=True)
    assert network.block_channels == channels and read(torch.rand(5, 3, 8, 8)).shape == (5, sum(sizes))


def test_a_term_that_the_network_has_nothing_for_is_named(toy, caplog):
    with caplog.at_level(logging.INFO, "boildown"):
        boildown.distill(toy, ipc=1, steps=1, protocol="quick", network="mlp", check=False)
    assert "no coarse_heads term" in caplog.text
