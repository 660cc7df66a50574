"""The parts that a guarantee of privacy rests on."""

import math
import subprocess
import sys

import canaries
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import patterns, rng
from scipy.stats import kstest, norm

import boildown
from boildown.data.units import held_out_by_unit, units_of
from boildown.privacy import mechanism, releases
from boildown.privacy.composition import Spend, composed
from boildown.privacy.mechanism import Curator, noise_multiplier
from boildown.privacy.probes import Probe, clouds

CPU = torch.device("cpu")


@pytest.fixture
def noiseless():
    with canaries.FAULTS["no noise"]():
        yield


@pytest.mark.parametrize(("epsilon", "known"), [(1, 3.731), (3, 1.391), (10, 0.500)])
def test_the_accountant_gives_the_known_noise(epsilon, known):
    assert noise_multiplier(epsilon, 1e-5) == pytest.approx(known, abs=1e-3)


@given(epsilon=st.floats(1e-3, 100), exponent=st.floats(-30, -1))
def test_the_noise_is_enough_and_no_more(epsilon, exponent):
    mu = 1 / noise_multiplier(epsilon, 10**exponent)
    delta = norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu)
    assert 0.95 < delta / 10**exponent < 1


@pytest.mark.filterwarnings("ignore")
def test_a_second_accountant_agrees_with_the_noise_that_a_release_really_draws(monkeypatch):
    deviations, noised = [], mechanism.noised
    monkeypatch.setattr(mechanism, "noised", lambda sums, size: deviations.append(size) or noised(sums, size))
    canaries.release_of(*map(torch.from_numpy, patterns([20, 20])), epsilon=1)
    from opacus.accountants import PRVAccountant

    known, ours = PRVAccountant(), PRVAccountant()
    known.history, ours.history = [(1.0, 0.01, 1000)], [(deviation, 1.0, 1) for deviation in deviations]
    assert known.get_epsilon(1e-5) == pytest.approx(1.83, abs=0.015)
    assert ours.get_epsilon(1e-5) == pytest.approx(1.01, abs=0.01)  # It adds its own error of 0.01.


def test_the_accountant_leaves_a_programs_logging_alone():
    program = (
        "import logging, boildown.privacy.mechanism as m; m.noise_multiplier(1, 1e-5); print(logging.root.handlers)"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.strip() == "[]"


def test_noise_is_gaussian_on_a_grid_and_follows_no_seed():
    def draw():
        torch.manual_seed(0)
        np.random.seed(0)
        return (mechanism.noised(torch.full((50_000,), math.pi, dtype=torch.float64), 2.0) / 2).numpy()

    assert kstest(draw() - math.pi / 2, "norm").pvalue > 1e-9 and (draw() == draw()).mean() < 0.01
    assert not (draw() * 1024 % 1).any()


@given(seed=st.integers(0, 1000), odd=st.sampled_from([1.0, 1e6, 1e30, math.inf, math.nan]), pooled=st.booleans())
def test_one_unit_moves_any_sum_by_at_most_one(seed, odd, pooled):
    rows, labels = 3 * torch.randn(150, 5, generator=rng(seed)), torch.randint(3, (150,), generator=rng(seed))
    units = torch.randint(20, (150,), generator=rng(seed)).unique(return_inverse=True)[1]
    rows[units == 0] = odd

    def answers(keep):
        curator = Curator(rows[keep].__getitem__, labels[keep], units[keep].unique(return_inverse=True)[1], 3, 1.0)
        return curator.counts(0.5), curator.sums(lambda x: x, 5, 0.5, pooled=pooled)

    with canaries.FAULTS["no noise"]():
        for whole, less in zip(answers(units >= 0), answers(units > 0), strict=True):
            assert (whole - less).norm() <= 1 + 1e-5


def test_sums_equal_a_loop_and_sampling_keeps_units_whole(noiseless):
    rows, labels = torch.randn(200, 4, generator=rng()), torch.arange(200) % 2
    wanted = torch.zeros(2, 4)
    for row, label in zip(rows, labels, strict=True):
        wanted[label] += row / max(1, row.norm()) / 4
    curator, seen = Curator(rows.__getitem__, labels, torch.arange(200) // 4, 2, 1.0), []
    torch.testing.assert_close(curator.sums(lambda x: x, 4, 0.5), wanted)
    curator.sums(lambda x: seen.append(len(x)) or x, 4, 0.5, rate=0.5)
    assert 0 < sum(seen) < 200 and sum(seen) % 4 == 0
    with pytest.raises(RuntimeError, match="spent"):
        curator.counts(1e-3)


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 9, 40), (3, 70, 64)])
def test_an_images_statistic_ignores_its_batch(shape):
    probe, images = Probe(shape, 1), clouds(shape, 20, rng())
    centre = probe(images).mean(0) / 100
    components = probe.components(centre)
    together, alone = (probe.statistic(some, centre, components)[0] for some in (images, images[:1]))
    assert together.shape == (probe.width,) and (together - alone).norm() < 1e-5 * alone.norm()


def test_a_hurried_release_looks_at_fewer_images_and_estimates_the_same_means(noiseless):
    images, labels = map(torch.from_numpy, patterns([1000, 1000], (8, 8, 1)))
    seen = []

    def means(passes):
        seen.clear()
        read = lambda index: seen.append(len(index)) or images[index].permute(0, 3, 1, 2) / 255  # noqa: E731
        curator = Curator(read, labels, torch.arange(2000), 2, 0.01)
        found = releases.of_images(curator, (1, 8, 8), CPU, passes)["probes"][0]["means"][:, :256]
        assert curator.spent == pytest.approx(1)
        return found, sum(seen)

    (full, all_seen), (hurried, few_seen) = means(math.inf), means(2000)
    assert few_seen < all_seen / 4 and (hurried - full).norm() < 0.25 * full.norm()


@pytest.mark.parametrize("change", ["image", "group", "deep image"])
def test_one_more_unit_moves_no_other_across_the_hold_out(change):
    images, labels = patterns([33, 33], (8, 8))
    groups = [np.arange(66) // 3] if change == "group" else []

    def training(keep):
        given = list(images[keep])
        if change == "deep image" and keep[0]:
            given[0] = given[0].astype(np.uint16) * 257
        corpus = held_out_by_unit(boildown.read((given, labels[keep], *(each[keep] for each in groups))).corpus)
        return set(np.flatnonzero(keep)[corpus.parts["train"].rows].tolist())

    everything, units = training(np.ones(66, bool)), groups[0] if groups else np.arange(66)
    assert 33 < len(everything) < 66
    for unit in range(1 if change == "deep image" else 12):
        assert training(units != unit) == everything - set(np.flatnonzero(units == unit).tolist())


def test_copies_are_separate_units_unless_they_are_named_as_a_group():
    images, labels = patterns([3, 3])
    data = images[[0, 0, 1, 3, 4, 5]], labels, np.array([-1, -1, 7, 7, -1, 2])
    units = units_of(boildown.read(data, test=(images, labels)).train.part)
    assert len(set(units)) == 5 and units[2] == units[3]


def spend(epsilon, *names, **changes):
    return Spend({"epsilon": epsilon, "delta": 1e-5, "unit": "image"} | changes, names)


@pytest.mark.parametrize(("count", "known"), [(1, 1), (2, 1.47), (5, 2.44)])
def test_releases_compose_as_a_second_accountant_says(count, known):
    total = composed([spend(1, str(i)) for i in range(count)])
    mu, epsilon = math.sqrt(count) / noise_multiplier(1, 1e-5), total["epsilon"]
    assert total == {"epsilon": pytest.approx(known, abs=0.006), "delta": 1e-5, "unit": "image"}
    assert 0.97e-5 < norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu) <= 1e-5


def test_a_release_counts_once_and_distinct_people_pay_the_most_that_one_site_does():
    assert composed([spend(1, "a"), spend(1.47, "a", "b"), spend(1, "b")])["epsilon"] == 1.47
    assert composed([spend(1, "a"), spend(2, "b", delta=1e-6)], disjoint=True) == spend(2).privacy
    with pytest.raises(boildown.InputError, match="people in common"):
        composed([spend(1, "a", "b"), spend(1, "b", "c")], disjoint=True)


def test_budgets_lapse_or_are_summed_past_the_accountants_range():
    assert composed([spend(1, "a"), Spend(None, ["b"])]) is None
    assert composed([spend(1, "a"), spend(1, "b", unit="group")]) is None
    assert composed([spend(400, "a"), spend(1, "b")]) == {"epsilon": 401, "delta": 2e-5, "unit": "image"}
    assert composed([spend(0.001, "a", delta=0.1), spend(50, "b", delta=1e-30)])["epsilon"] < 50


@pytest.mark.parametrize(("right", "guesses", "known"), [(75, 100, 0.70), (100, 100, 3.47), (1000, 1000, 5.78)])
def test_the_audits_bound_has_the_known_values(right, guesses, known):
    assert canaries.lower_bound(right, guesses, 1000) == pytest.approx(known, abs=0.02)


@pytest.mark.parametrize("fault", canaries.FAULTS)
def test_canaries_refute_the_claim_only_when_a_safeguard_is_gone(fault):
    bound = canaries.lower_bound(canaries.right_guesses(1, fault, 400, 200), 200, 400)
    assert bound < 1 if fault == "none" else bound > 2


@pytest.mark.parametrize("redraws", [0, 10, 60])
def test_the_noise_has_no_largest_value(redraws, monkeypatch):
    """Each draw of zeros makes the value 4,096 times as small. Then one of ones ends it at the top of that range."""
    words = iter([bytes(8)] * redraws + [b"\xff" * 8] * 2)
    monkeypatch.setattr(mechanism.os, "urandom", lambda _: next(words))
    tail = torch.special.log_ndtr(-mechanism.secure_normal(1).abs()) + math.log(2)
    assert float(tail) == pytest.approx(-redraws * math.log(4096), abs=1e-6)


def test_the_tails_that_the_extreme_budgets_rest_on_are_within_reach():
    shift, reach = (
        1 / noise_multiplier(1e9, 1e-30),
        -float(torch.special.ndtri(torch.tensor(1e-300, dtype=torch.float64))),
    )
    assert float(torch.special.log_ndtr(torch.tensor(shift - reach))) < math.log(1e-100)
