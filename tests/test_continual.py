from pathlib import Path

import numpy as np
import pytest
import torch
from samples import class_folders, patterns, rng, task

import boildown
from boildown.api.planning import Request
from boildown.apps.continual import class_stages, follow_order, only
from boildown.core.hardware import Hardware
from boildown.evaluation import scoring
from boildown.evaluation.scoring import Scorer
from boildown.methods.frepo import FRePo, FRePoSettings

SHORT = {"ipc": 2, "steps": 10, "check": False}


@pytest.fixture(scope="module")
def five():
    return boildown.read(patterns([30] * 5, (12, 12)))


def test_class_orders_are_the_published_ones():
    stages = class_stages(100, 5, 0)
    assert stages[0][:5] == [26, 86, 2, 55, 75] and sorted(np.concatenate(stages)) == list(range(100))
    assert [len(stage) for stage in class_stages(5, 3, 1)] == [2, 2, 1]


def test_only_stages_of_few_classes_hold_the_memory_in_the_kernel():
    request = Request.of(1, "frepo", {}, protocol="quick", growing=True)
    few, many = (request.plan(boildown.read(patterns([5] * count))).settings for count in (9, 10))
    assert few.joint and not many.joint and few.label_lr == many.label_lr == 0


def test_the_anchor_by_hand():
    features, support = torch.tensor([[0.0], [2], [4], [6]]), torch.tensor([[1.0], [5], [4.5], [6]])
    method = FRePo(FRePoSettings(width=2), task(classes=2))
    distances = method._to_nearest(features, torch.tensor([0, 0, 1, 2]), support, torch.tensor([0, 1, 0, 2]))
    assert distances.tolist() == pytest.approx([1 / 5, 1 / 5, 1 / 5, 0])


@pytest.mark.parametrize(
    "options",
    [{}, {"set": {"joint": False}}, {"set": {"label_lr": 0.01}, "protocol": "quick"}]
    + [{"method": method} for method in ("kip", "rfad", "dm")]
    + [{"method": "herding", "steps": None}],
)
def test_new_classes_join_a_saved_set_without_the_old_data(five, options):
    old = boildown.distill(
        only(five, [3, 0]), "old.safetensors", growing=True, protocol=options.get("protocol"), **SHORT
    )
    both = boildown.distill(only(five, [4, 1, 2]), "both.safetensors", memory="old.safetensors", **SHORT | options)
    both = boildown.load("both.safetensors")
    assert both.classes == list("30412") and torch.equal(both.images[:4], old.images)
    assert torch.equal(both.targets.argmax(1), both.labels) and both.targets.sum(1).abs().max() < 1e-5
    assert boildown.evaluate(both, five, network="mlp", runs=1, baseline=False)["results"][0]["mean"] > 0.9


@pytest.mark.parametrize("ipc", [29, 30, 31])
def test_colour_sets_grow_on_either_side_of_least_rows(ipc):
    data = boildown.read(patterns([80] * 4, (8, 8, 3)))
    options = SHORT | {"ipc": ipc, "steps": 2}
    old = boildown.distill(only(data, [0, 1]), growing=True, **options)
    assert len(boildown.distill(only(data, [2, 3]), memory=old, **options)) == 4 * ipc


def test_the_memory_steers_new_images_only_when_joint(five):
    memories = [boildown.distill(only(five, [0, 1]), seed=seed, **SHORT) for seed in (0, 1)]
    for joint in (True, False):
        first, second = (
            boildown.distill(only(five, [2, 3]), memory=memory, set={"joint": joint}, **SHORT).images[4:]
            for memory in memories
        )
        assert torch.equal(first, second) != joint


def test_one_new_class_from_a_folder_and_a_class_that_returns(command, small):
    small.save("old.safetensors")
    class_folders("new", ["cat"], each=20)
    command("distill", "new", "--memory", "old.safetensors", "--ipc", 1, "--steps", 2, "-o", "more.safetensors")
    assert boildown.inspect("more.safetensors")["per_class"] == {"0": 1, "1": 1, "2": 1, "cat": 1}
    again = boildown.distill(patterns([20, 20], seed=3), memory=small, **SHORT)
    assert again.labels.bincount().tolist() == [2, 2, 2]
    with pytest.raises(boildown.InputError, match="channels"):
        boildown.distill(patterns([20, 20], (8, 8)), memory=small, **SHORT)


def test_no_stage_looks_ahead(monkeypatch):
    def seen_in_first_stage(later_seed):
        images, labels = patterns([30] * 4)
        images[60:] = torch.randint(256, images[60:].shape, generator=rng(later_seed))
        seen = []

        def spy(scorer, small, *_):
            seen.append((scorer.preparation(small.images), small.classes, scorer.data.classes))
            return {"mean": 0.0, "std": 0.0, "accuracies": [0.0], "balanced_accuracies": [0.0], "per_class": {}}

        monkeypatch.setattr(Scorer, "score_set", spy)
        memories = {"frepo": lambda new, memory, seed: boildown.distill(new, memory=memory, protocol="quick", **SHORT)}
        follow_order(boildown.read((images, labels)), [[1, 0], [3, 2]], memories, 1, Hardware.detect(), 0)
        assert seen[0][1] == seen[0][2] == list("10") and seen[1][1] == seen[1][2] == list("1032")
        assert torch.allclose(seen[0][0], seen[1][0][:4], atol=1e-5)
        return seen[0][0]

    assert torch.equal(seen_in_first_stage(1), seen_in_first_stage(2))


def test_the_command_prints_and_plots(command, toy_file, hurried):
    arguments = "continual", toy_file, "--stages", 2, "--ipc", 1, "--steps", 3, "--orders", 1
    result = command(*arguments, "-o", "plot.html", "--json")
    assert [stage["classes"] for stage in result["stages"]] == [2, 3] and result["orders"] == [[["2", "1"], ["0"]]]
    last = result["stages"][-1]
    assert min(last["accuracy"], last["random"]["accuracy"], last["herding"]["accuracy"]) > 0.6
    assert Path("plot.html").read_text().count("<polyline") == 3
    assert "at most 2 stages" in command("continual", toy_file, code=2)
    assert "Did you mean" in command(*arguments, "--method", "frepa", code=2)


def test_epochs_make_every_memorys_training_grow_with_it(five, monkeypatch):
    lengths, train = [], scoring.train_model

    def counted(protocol, take, count, *rest):
        lengths.append(protocol.recipe.updates(count))
        return train(protocol, take, count, *rest)

    monkeypatch.setattr(scoring, "train_model", counted)
    result = boildown.continual(five, stages=2, ipc=22, method="kmeans", orders=1, protocol="quick", epochs=3)
    assert lengths == [3] * 3 + [6] * 3 and result["epochs"] == 3
