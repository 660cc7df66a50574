"""The terms that FRePo adds for ordinary training, against slow and obvious versions."""

from dataclasses import replace

import pytest
import torch
from samples import CPU, rng, task
from torch.nn import functional
from torch.testing import assert_close

from boildown.core.task import Batch, centred_targets
from boildown.methods.frepo import FRePo
from boildown.networks.catalogue import build_network
from boildown.samplers import SAMPLERS


def batch(each, seed):
    labels = torch.arange(3).repeat_interleave(each)
    x = torch.randn(len(labels), 1, 8, 8, generator=rng(seed)).double()
    return Batch.of(x, labels, centred_targets(labels, 3).double())


def test_the_whole_loss_has_the_gradient_of_a_loop_over_heads_classes_and_blocks():
    settings = replace(FRePo.fast(task()), width=4, augment="none")
    method, ours, real = FRePo(settings, task()).double(), batch(2, 0), batch(5, 1)
    body = method.pool.current.body
    maps = [[body[:3](part.x), body(part.x)] for part in (replace(ours, x=ours.x.requires_grad_()), real)]

    def head(support, query, ridge):
        kernel = support @ support.T
        weights = torch.linalg.inv(kernel + ridge * kernel.diagonal().mean() * torch.eye(6)) @ ours.target
        return functional.cross_entropy(method.log_scale.exp() * query @ support.T @ weights, real.label)

    def gap(own, theirs):
        gaps = [(own[ours.label == c].mean(0) - theirs[real.label == c].mean(0)).square().sum() for c in range(3)]
        return sum(gaps) / 3 / theirs.var(0, correction=0).sum()

    last = [blocks[-1] for blocks in maps]
    wanted = head(*(part.flatten(1) for part in last), settings.ridge)
    wanted += settings.coarse_heads * head(*(part.mean((2, 3)) for part in last), settings.ridge / 2)
    wanted += settings.class_means * gap(*(part.flatten(1) for part in last))
    for block in zip(*maps, strict=True):
        wanted += settings.moments / 4 * gap(*(part.mean((2, 3)) for part in block))
        wanted += settings.moments / 4 * gap(*((part.square().mean((2, 3)) + 1e-4).sqrt() for part in block))
    found = method.loss(ours, real, rng()).value
    assert_close(*(torch.autograd.grad(value, ours.x) for value in (found, wanted)))


def test_coarser_features_average_what_is_left_of_an_odd_map():
    network = build_network("conv-avg", 4, (3, 12, 20), 2, CPU, rng()).frozen()
    x = torch.randn(2, 3, 12, 20, generator=rng())
    coarse = list(network.coarser(network.embed(x)))
    assert [part.shape[1] // 8 for part in coarse] == [2 * 3, 1 * 2, 1]
    assert_close(coarse[0][:, -8:], network.body(x)[:, :, 2, 4])


@pytest.mark.parametrize("sizes", [(1000, 1000, 1000), (2000, 100, 7)])
def test_a_balanced_batch_gives_each_class_its_exact_share(sizes):
    labels = torch.arange(3).repeat_interleave(torch.tensor(sizes))
    prior = None if len(set(sizes)) == 1 else 1 / 3 / torch.tensor(sizes).double()[labels]
    for seed in range(5):
        index, _ = SAMPLERS["uniform"](len(labels)).draw(torch.arange(len(labels)), prior, 30, rng(seed))
        assert labels[index].bincount().tolist() == [10, 10, 10]
