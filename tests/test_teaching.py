"""`fit` with a network that the set was not made for."""

from dataclasses import replace

import pytest
import torch
from samples import rng
from torch import nn

import boildown
from boildown.core.protocol import Sizes, named
from boildown.core.task import Batch, centred_targets
from boildown.sets import distilled
from boildown.training.teaching import for_student, lessons, needs_teacher

SIZES = Sizes(3, 10, 10)


@pytest.mark.parametrize(
    ("protocol", "own", "wanted", "taught"),
    [
        ("quick", "conv", "resnet18", True),
        ("frepo", "conv", "own:mine", True),
        ("quick", "conv", "conv", False),
        ("quick", "conv,mlp", "mlp", False),
        ("quick", "own:mine", "mlp", False),
        ("quick", "conv", "hf:a/b", False),
        ("plain", "vgg", "resnet18", False),
        ("krr", "conv", "mlp", False),
        ("rfad", "conv", "mlp", False),
    ],
)
def test_only_another_network_on_a_closely_fitted_set_gets_a_teacher(protocol, own, wanted, taught):
    made_for = named(protocol, SIZES).changed(network=own)
    assert needs_teacher(made_for, made_for.with_network(wanted, made_for)) == taught


@pytest.mark.parametrize(
    ("protocol", "count", "updates"), [("quick", 10, 1200), ("quick", 100, 1562), ("frepo", 100, 6250)]
)
def test_a_student_sees_at_least_as_many_images_as_its_protocol_shows(protocol, count, updates):
    assert for_student(named(protocol, SIZES), count).recipe.updates(count) == updates


def test_a_lesson_keeps_the_contrast_and_carries_the_teachers_answer_for_the_mixed_image():
    labels = torch.arange(200)
    examples = Batch.of(torch.eye(200).view(200, 2, 10, 10), labels, centred_targets(labels, 200))
    lesson = lessons(nn.Flatten(), examples, named("quick", SIZES).changed(augment="none"), rng())(torch.arange(50))
    x = lesson.x.flatten(1)
    mixed = (x > 0).sum(1) == 2
    assert mixed.sum() > 40 and torch.allclose(x[mixed].norm(dim=1), torch.tensor(1.0))
    assert torch.equal(x.argmax(1), labels[:50])
    torch.testing.assert_close(lesson.target + 1 / 200, (x * (4.5 + torch.tensor(200).log())).softmax(1))


def test_the_student_learns_what_the_teacher_says_and_not_the_labels(toy, whitened, monkeypatch):
    def contrary(teacher, *rest):
        return lessons(lambda x: teacher(x).roll(1, dims=1), *rest)

    def accuracy(**options):
        answers = brief.fit("vgg", **options)(next(toy.test.chunks())).argmax(1)
        return (answers == toy.test.labels).float().mean()

    brief = replace(whitened, protocol=whitened.protocol.shortened(40, len(whitened)))
    assert accuracy() > 0.9
    monkeypatch.setattr(distilled, "lessons", contrary)
    assert accuracy() < 0.1 and accuracy(teacher=False) > 0.9


def test_a_network_that_cannot_train_is_refused_before_the_teacher_trains(whitened):
    reports = []
    with boildown.watch(reports.append), pytest.raises(boildown.InputError):
        whitened.fit(lambda: nn.Conv2d(7, 2, 3))
    assert not reports
