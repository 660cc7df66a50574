import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tiny_models
import torch
from samples import patterns
from scipy.special import ndtri

import boildown
from boildown.api import assessing
from boildown.core.protocol import Sizes, named
from boildown.core.verdict import Spread, judge, margin
from boildown.evaluation import scores
from boildown.evaluation.scoring import Scorer
from boildown.networks import pretrained


def split_of(*counts):
    return boildown.read(patterns([9] * len(counts)), test=patterns(list(counts), seed=1)).test


@pytest.mark.parametrize(
    ("ours", "luck", "outcome", "words"),
    [
        (0.8, 0.1, "better", "30.0 points better"),
        (0.2, 0.1, "worse", "30.0 points worse"),
        (0.59, 0.1, "unclear", "unclear whether this set"),
        (0.9, margin(Spread(0), Spread(0), Spread(0, 0)), "unclear", "so few runs"),
    ],
)
def test_three_outcomes(ours, luck, outcome, words):
    found = judge(ours, 0.5, 2, 3, luck, "mean")
    assert found["outcome"] == outcome and words in found["verdict"] and "beats 2 of 3 draws" in found["verdict"]


def test_unequal_classes_are_judged_by_balanced_accuracy():
    ours = {"mean": 0.95, "balanced": 0.847, "runs": 1}
    random = {"mean": 0.808, "balanced": 0.85, "runs": 3, "balanced_accuracies": [0.84, 0.85, 0.86]}
    found = scores.judge_runs(ours, random, [random], split_of(40, 10))
    assert found["outcome"] == "unclear" and "84.7% balanced accuracy against 85.0%" in found["verdict"]
    assert "beats 1 of 3 draws" in found["verdict"]


def test_spread_is_measured_about_each_trainings_own_mean():
    assert Spread.within([[1.0, 3.0], [10.0, 12.0, 14.0], [7.0]]) == (pytest.approx(10 / 3), 3)


class SimulatedScorer:
    """Images differ in difficulty, and a network is right where its skill and a whim of its own outweigh that."""

    def __init__(self, test, rng, skills, luck):
        self.test, self.rng, self.skills, self.luck = test, rng, skills, luck
        self.difficulty, self.known = rng.normal(0, 0.7**0.5, len(test)), {}

    def answers(self, runs):
        for kind, number in (run for run in runs if run not in self.known):
            skill = self.skills[kind] + self.rng.normal(0, self.luck if kind == "random" else 0)
            right = skill + self.rng.normal(0, 0.3**0.5, len(self.test)) > self.difficulty
            self.known[kind, number] = torch.where(torch.from_numpy(right), self.test.labels, -1)
        return [self.known[run] for run in runs]


def simulated_outcome(scorer):
    """The two looks that a linear head gets."""
    for draws in (5, named("pretrained", Sizes(3, 2, 1)).scoring.more_draws):
        runs = scorer.answers([("set", 0)]), scorer.answers([("random", i) for i in range(draws)])
        ours, random = (scores.summarise(some, scorer.test) for some in runs)
        ours["paired_variance"] = scores.paired_variance(*runs, scorer.test)
        if (outcome := scores.judge_runs(ours, random, [random], scorer.test, own=Spread(0))["outcome"]) != "unclear":
            break
    return outcome


@pytest.mark.parametrize(("random", "luck"), [(0.8, 0.0), (0.8, 0.3), (0.6, 0.15)])
def test_ten_points_on_150_images_win_four_times_in_five_and_no_gain_under_once_in_twenty(random, luck):
    test, rng = split_of(50, 50, 50), np.random.default_rng(0)

    def share_better(gain, trials):
        skills = {"set": ndtri(random + gain), "random": ndtri(random) * (1 + luck**2) ** 0.5}
        return np.mean([simulated_outcome(SimulatedScorer(test, rng, skills, luck)) == "better" for _ in range(trials)])

    assert share_better(0.1, 200) >= 0.8 and share_better(0, 1000) < 0.05


@pytest.mark.parametrize(("own", "draws", "images"), [(3, 0, 1), (0, 4, 1), (2, 2, 2)])
def test_whichever_luck_is_largest_two_looks_at_three_runs_seldom_claim_a_gain(own, draws, images):
    rng, claims = np.random.default_rng(0), 0
    for _ in range(2000):
        ours, random = rng.normal(0, own, 3) + rng.normal(0, images), rng.normal(0, draws, 18)
        lucks = [Spread(images**2), Spread(ours.var(ddof=1) / 3, 2)]
        claims += any(
            ours.mean() - random[:n].mean() > margin(*lucks, Spread(random[:n].var(ddof=1) / n, n - 1)) for n in (3, 18)
        )
    assert claims < 100


def test_frames_of_one_clip_count_as_one_picture():
    test = split_of(10, 10)
    ours, random = [test.labels], [test.labels.where(torch.arange(20) >= 4, -1)]
    assert scores.paired_variance(ours, random, test) == pytest.approx(4 / 20**2)
    test.groups = torch.arange(20) // 4
    assert scores.paired_variance(ours, random, test) == pytest.approx(4**2 / 20**2)


def test_scores_and_confusion_by_hand():
    test = split_of(4, 1)
    runs = torch.tensor([[0, 0, 1, 0, 1], [0, 0, 0, 0, -1]])[:, test.labels.argsort(stable=True).argsort()].unbind()
    found = scores.summarise(runs, test)
    assert (found["accuracies"], found["balanced_accuracies"]) == ([0.8, 0.8], [0.875, 0.5])
    assert found["per_class"] == {"0": 0.875, "1": 0.5} and scores.confusion(runs, test) == [[3.5, 0.5], [0, 0.5]]


def test_the_check_says_when_real_images_win():
    check = boildown.distill("digits", ipc=5, steps=0, init="noise", network="mlp").summary["check"]
    assert check["outcome"] == "worse" and "picked by kmeans score higher" in check["verdict"]


def test_a_private_set_is_not_set_beside_real_picks(hurried):
    toy = boildown.read(patterns([30] * 3), test=patterns([9] * 3, seed=1))
    small = boildown.distill(toy, ipc=1, steps=0, init="noise", network="mlp", check=False)
    private = replace(small, privacy={"epsilon": 1.0, "delta": 1e-5, "unit": "image"})
    told = ["Real images" in boildown.evaluate(one, toy, runs=1)["verdict"] for one in (small, private)]
    assert told == [True, False]


def test_every_figure_of_a_verdict_is_in_the_table_above_it(command, toy_file, hurried):
    made = command("distill", toy_file, "-o", "set.safetensors", "--ipc", 1, "--steps", 0, "--init", "noise")
    scored = command("evaluate", "set.safetensors", toy_file, "--runs", 2, "--full-epochs", 9)
    reported = command("report", "set.safetensors", "--data", toy_file, "-o", "page.html")
    assert "keeps" in scored and "With vgg it keeps" in reported
    for text in (made, scored, reported):
        verdict = next(line for line in text.splitlines() if "average random subset" in line)
        figures = re.findall(r"\d+\.\d%?|\d+ of \d+", verdict)
        assert len(figures) > 3 and all(figure in text.partition(verdict)[0] for figure in figures)


def test_a_verdict_in_doubt_gets_more_draws_and_a_clear_one_does_not(monkeypatch):
    def scripted(scorer, run):
        test, shares = scorer.data.test, [0.95] if run.note == "the set" else draws
        return test.labels.where(torch.arange(len(test)) < shares[run.number % len(shares)] * len(test), -1)

    monkeypatch.setattr(Scorer, "_answered", scripted)
    data = boildown.read(patterns([9] * 3), test=patterns([50] * 3, seed=1))
    small, found = boildown.distill(data, ipc=1, steps=0, network="mlp", check=False), []
    for draws in ([0.7, 0.94, 0.8, 0.9], [0.5, 0.52]):  # noqa: B007
        result = boildown.evaluate(small, data, runs=3)
        found.append((result["outcome"], result["overall"]["beaten"], result["verdict"].startswith("With mlp, this")))
    assert found == [("better", 18, True), ("better", 3, True)]


def test_a_copy_of_the_training_split_is_refused_as_test_data_before_the_run():
    data, reports = patterns([30, 30]), []
    with boildown.watch(reports.append), pytest.raises(boildown.InputError, match="same picture"):
        boildown.distill(data, test=data)
    assert not any(report.stage == "Distilling" for report in reports)


def test_a_set_with_soft_labels_is_judged_against_random_images_with_soft_labels(toy, hurried, monkeypatch):
    """This teacher names the next class, so only subsets with its labels do worse than chance."""
    small = boildown.distill(toy, ipc=4, method="random", network="cnn", check=False)
    soft = replace(small, learned=0.9 * small.targets, protocol=small.protocol.with_soft_labels())
    model = small.fit()
    teacher = SimpleNamespace(fingerprint="next", soft_labels=lambda x: model(x).detach().softmax(1).roll(1, 1))
    monkeypatch.setattr(assessing.Teacher, "of", lambda *_: teacher)
    found = boildown.evaluate(soft, toy, runs=2)
    (figures,) = found["figures"]
    assert figures["random"] < 0.2 and figures["hard_random"] > 0.6 and found["outcome"] == "better"
    assert f"against {figures['random']:.1%} for the average random subset" in found["verdict"]
    assert boildown.evaluate(small, toy, runs=2)["figures"][0]["random"] == figures["hard_random"]


def test_the_verdict_is_on_the_model_that_the_user_named(toy, monkeypatch):
    for seed, name in enumerate(("mine", "other")):
        tiny_models.vit(Path(name), seed)
    monkeypatch.setattr(
        pretrained, "_hub_model", lambda name: pretrained.Pretrained("mine" if "my" in name else "other")
    )
    check = boildown.distill(toy, ipc=1, method="random", network="hf:my/model", seed=1).summary["check"]
    mine, witness = check["figures"]
    assert (mine["network"], witness["network"]) == ("hf:my/model", "hf:microsoft/resnet-50")
    assert check["verdict"].startswith("With model, ") and check["accuracy"] == mine["accuracy"] != witness["accuracy"]
    assert f"with model ({mine['selector']:.1%} against {mine['accuracy']:.1%})" in check["verdict"]
