"""Classifiers as people write them."""

from functools import partial

import pytest
import torch
from samples import CPU, rng
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import boildown
from boildown.core.hardware import Hardware
from boildown.networks.catalogue import build_network

BRIEF = {"ipc": 1, "steps": 1, "check": False}
CHEAP = {"mtt": {"experts": 1, "interval": 1, "max_start": 1, "span": 1, "unroll": 2}}


class Styled(nn.Module):
    """Declares its head first, calls `view`, and ends as `ending` says."""

    def __init__(self, ending=lambda self, hidden: self.head(hidden)):
        super().__init__()
        self.head, self.conv, self.hidden = nn.Linear(16, 5), nn.Conv2d(3, 4, 3), nn.Linear(144, 16)
        self.extra, self.ending = nn.Linear(16, 5), ending

    def features(self, x):
        return self.hidden(self.conv(x).relu().view(len(x), -1)).relu()

    def forward(self, x):
        return self.ending(self, self.features(x))


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.head = nn.Conv2d(3, 8, 4, 4), nn.Linear(8, 5)
        self.block = nn.TransformerEncoderLayer(8, 2, 8, dropout=0.0, batch_first=True)

    def forward(self, x):
        return self.head(self.block(self.patches(x).flatten(2).transpose(1, 2)).mean(1))


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def around(function):
    return lambda: nn.Sequential(nn.Conv2d(3, 4, 3), Applying(function), nn.Flatten(), nn.Linear(144, 5))


def built(factory, hardware=CPU):
    return build_network("own:it", 8, (3, 8, 8), 3, hardware, rng(), {"own:it": factory})


ENDINGS = {
    "scores": lambda self, hidden: self.head(hidden),
    "log-softmax": lambda self, hidden: functional.log_softmax(self.head(hidden), dim=1),
    "auxiliary": lambda self, hidden: (self.head(hidden), self.extra(hidden)) if self.training else self.head(hidden),
    "features first": lambda self, hidden: (hidden, self.head(hidden)),
    "dict": lambda self, hidden: {"loss": None, "embedding": hidden, "logits": self.head(hidden)},
    "squeezed": lambda self, hidden: self.head(hidden.squeeze()),
    "reshaped": lambda self, hidden: self.head(hidden).view(-1, 5),
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("training", [False, True])
def test_the_new_head_gets_what_the_old_one_got(ending, training):
    network, x = built(partial(Styled, ENDINGS[ending])).train(training), torch.rand(4, 3, 8, 8, generator=rng())
    assert_close(network.features(x), network.body.model.features(x))
    assert network(x).shape == (4, 3) and network(x[:1]).shape == (1, 3)


@pytest.mark.parametrize(
    "ending", [lambda self, h: self.head(h) + self.extra(h), lambda self, h: h[:, :5] * self.head(h).sigmoid()]
)
def test_a_model_that_no_one_layer_decides_is_kept_whole(ending):
    network, x = built(partial(Styled, ending)), torch.rand(4, 3, 8, 8, generator=rng())
    assert network.head.in_features == 5
    assert_close(network.features(x), network.body.model(x))


def test_only_a_network_that_needs_it_loses_the_fast_layout_or_bf16():
    fast = Hardware(CPU.device, bf16=True)
    factories = around(torch.relu), Styled, around(lambda x: torch.complex(x, x).real)
    modes = [(network.channels_last, network.bf16) for network in (built(factory, fast) for factory in factories)]
    assert modes == [(True, True), (False, True), (False, False)]


def test_lazy_layers_work_and_a_network_may_change_its_input():
    x = torch.ones(2, 3, 8, 8).contiguous(memory_format=torch.channels_last)
    network = built(lambda: nn.Sequential(Applying(torch.Tensor.neg_), nn.LazyConv2d(2, 3), nn.Flatten()))
    assert network(x).shape == (2, 3) and x.eq(1).all()


def test_layers_that_the_user_still_holds_are_left_alone(small):
    model = Styled()
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    boildown.merge(small, small).fit(lambda: model)
    assert_close(dict(model.state_dict()), before, rtol=0, atol=0)
    assert all(weight.requires_grad for weight in model.parameters())


@pytest.mark.parametrize("method", ["frepo", "kip", "dm", "dc", "dsa", "mtt"])
@pytest.mark.parametrize("factory", [partial(Styled, ENDINGS["auxiliary"]), Attending], ids=["styled", "attending"])
def test_methods_learn_through_it(toy, method, factory):
    options = BRIEF | {"method": method, "network": factory, "set": CHEAP.get(method)}
    options |= {"protocol": "quick"} if method == "frepo" else {}  # For plain, it keeps its own pool.
    made, start = (boildown.distill(toy, **options | {"steps": steps}) for steps in (1, 0))
    assert made.history and not torch.equal(made.images, start.images)


def test_it_is_fitted_and_scored(toy, small, hurried):
    factory = partial(Styled, ENDINGS["dict"])
    assert boildown.evaluate(small, toy, network=factory, runs=1, baseline=False)["overall"]["mean"] > 0.8
    assert (small.fit(factory)(next(toy.test.chunks())).argmax(1) == toy.test.labels).float().mean() > 0.8


class WithoutSecond(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return torch.ops.aten.hardsigmoid_backward(gradient, torch.zeros_like(gradient))


@pytest.mark.parametrize(
    ("factory", "method", "reason"),
    [
        (nn.Conv2d, "dm", "failed: .*in_channels.*no arguments"),
        (lambda: nn.Conv2d(1, 4, 3), "dm", r"shape \[3, 8, 8\].*1 channels"),
        (lambda: Applying(lambda x: "cat"), "dm", "returns str"),
        (lambda: Applying(lambda x: x.reshape(-1, 64)), "dm", "6 rows for 2 images"),
        (around(torch.Tensor.detach), "dm", "no gradient to its images"),
        (around(WithoutSecond.apply), "dc", "twice.*hardsigmoid.*frepo or dm"),
        (around(WithoutSecond.apply), "mtt", "twice.*hardsigmoid.*frepo or dm"),
    ],
)
def test_one_that_cannot_work_is_refused_with_the_reason(toy, factory, method, reason):
    with pytest.raises(boildown.InputError, match=reason):
        boildown.distill(toy, method=method, network=factory, set=CHEAP.get(method), **BRIEF)
