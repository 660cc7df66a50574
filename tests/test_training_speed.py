"""The routes that make training faster give what the slow ones do."""

import threading
from functools import partial

import pytest
import torch
from samples import CPU, rng
from torch.nn import functional
from torch.testing import assert_close

from boildown.core.progress import announce, watch
from boildown.core.protocol import Sizes, named
from boildown.core.task import Batch, centred_targets
from boildown.networks.maxpool import MaxPoolReLU
from boildown.training.model import train_model
from boildown.training.parallel import side_by_side


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("shape", [(2, 3, 4, 6), (1, 4, 7, 5)])
def test_pooling_on_bits_has_torchs_values_and_two_derivatives(shape):
    distinct = (torch.randperm(torch.Size(shape).numel(), generator=rng()) - 100).view(shape).bfloat16() / 4
    found = []
    for pool in (MaxPoolReLU(), lambda x: functional.max_pool2d(x, 2).relu()):
        y = pool(x := distinct.clone().requires_grad_())
        weights = torch.randn(y.shape, generator=rng(1)).bfloat16().requires_grad_()
        (first,) = torch.autograd.grad(y, x, weights, create_graph=True)
        found.append((pool(distinct), y, first, torch.autograd.grad(first, weights, distinct)))
    assert_close(*found, atol=0, rtol=0)


def test_of_equal_values_one_gets_the_gradient():
    x = torch.ones(1, 1, 2, 2, dtype=torch.bfloat16, requires_grad=True)
    MaxPoolReLU()(x).sum().backward()
    assert x.grad.flatten().tolist() == [1, 0, 0, 0]


def test_trainings_side_by_side_equal_trainings_in_turn(two_threads):
    labels = torch.arange(6) % 3
    batch = Batch.of(torch.randn(6, 3, 8, 8, generator=rng()), labels, centred_targets(labels, 3))

    def own():
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 9), torch.nn.Dropout())

    def train(network, seed):
        protocol = named("plain", Sizes(3, 3, 2)).changed(network=network, width=4, steps=10)
        model = train_model(protocol, batch.__getitem__, 6, 3, CPU, rng(seed), {"own:own": own})
        return model.state_dict(), torch.get_num_threads()

    jobs = [partial(train, network, seed) for network in ("own:own", "vgg") for seed in range(2)]
    together = side_by_side(jobs, CPU)
    assert torch.get_num_threads() == 2
    torch.set_num_threads(1)
    assert_close(together, [job() for job in jobs], atol=0, rtol=0)


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_interrupt_or_a_failure_stops_every_training(two_threads, error):
    def endless():
        while True:
            announce("Training", 0.5)

    def interrupt(_):
        if error is KeyboardInterrupt:
            raise error

    before = threading.active_count()
    with watch(interrupt), pytest.raises(error):
        side_by_side([endless, endless if error is KeyboardInterrupt else lambda: 1 / 0, endless], CPU)
    assert threading.active_count() == before
