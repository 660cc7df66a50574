import numpy as np
import pytest
from samples import patterns

import boildown
from boildown.core.verdict import Spread, judge
from boildown.evaluation import scores


def score(mean, balanced=None, runs=3):
    return {"mean": mean, "balanced": mean if balanced is None else balanced, "runs": runs}


@pytest.mark.parametrize(
    ("ours", "spread", "pictures", "outcome", "words"),
    [
        (0.8, Spread(1e-4, 4), 500, "better", "30.0 points better"),
        (0.2, Spread(1e-4, 4), 500, "worse", "30.0 points worse"),
        (0.59, Spread(1e-4, 4), 20, "unclear", "unclear whether this set"),
        (0.8, Spread(0.04, 4), 10**6, "unclear", "luck alone can give 49.2"),  # 2.132 x 0.2 x sqrt(4/3)
        (0.9, Spread(0, 0), 10**6, "unclear", "so few runs"),
    ],
)
def test_three_outcomes(ours, spread, pictures, outcome, words):
    found = judge(score(ours), score(0.5), spread, [10**6] * 2, [pictures] * 2)
    assert found["outcome"] == outcome and words in found["verdict"]


def test_unequal_classes_are_judged_by_balanced_accuracy():
    found = judge(score(0.95, 0.847), score(0.808, 0.851), Spread(1e-4, 4), [2000, 100], [2000, 100])
    assert found["outcome"] == "unclear" and "84.7% balanced accuracy against 85.1%" in found["verdict"]


def test_spread_is_measured_about_each_trainings_own_mean():
    assert Spread.within([[1.0, 3.0], [10.0, 12.0, 14.0], [7.0]]) == (pytest.approx(10 / 3), 3)


@pytest.mark.parametrize(("luck", "draws"), [(0.0, 5), (0.03, 4), (0.1, 9)])
def test_with_no_true_gain_a_set_is_seldom_called_better(luck, draws):
    random, outcomes = np.random.default_rng(0), []
    for _ in range(2000):
        ours, *others = random.binomial(400, random.normal(0.5, luck, 1 + draws).clip(0, 1)) / 400
        found = judge(score(ours), score(np.mean(others), runs=draws), Spread.within([others]), [200] * 2, [200] * 2)
        outcomes.append(found["outcome"])
    assert outcomes.count("better") <= 100 and outcomes.count("worse") <= 100


def test_scores_and_confusion_by_hand():
    test = boildown.read(patterns([9, 9]), test=patterns([4, 1], seed=1)).test
    runs = [[[0, 0, 3], [0, 1, 1], [1, 1, 1]], [[0, 0, 4], [1, -1, 1]]]
    found = scores.summarise(runs, test)
    assert (found["accuracies"], found["balanced_accuracies"]) == ([0.8, 0.8], [0.875, 0.5])
    assert found["per_class"] == {"0": 0.875, "1": 0.5} and scores.confusion(runs, 2) == [[3.5, 0.5], [0, 0.5]]


def test_the_check_says_when_real_images_win():
    check = boildown.distill("digits", ipc=5, steps=0, init="noise", network="mlp").summary["check"]
    assert check["outcome"] == "worse" and "picked by kmeans score higher" in check["verdict"]


def test_a_copy_of_the_training_split_is_refused_as_test_data_before_the_run():
    data, reports = patterns([30, 30]), []
    with boildown.watch(reports.append), pytest.raises(boildown.InputError, match="same picture"):
        boildown.distill(data, test=data)
    assert not any(report.stage == "Distilling" for report in reports)
