import pytest
import torch
from samples import CPU, rng, task
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from boildown.core.hardware import Hardware
from boildown.core.protocol import Sizes, named
from boildown.core.randomness import as_global
from boildown.core.recipe import Recipe
from boildown.core.task import Batch, centred_targets
from boildown.networks import network as wrapper
from boildown.networks import winograd
from boildown.networks.batchnorm import NormalisedConv
from boildown.networks.catalogue import ARCHITECTURES, build_network
from boildown.networks.layers import InstanceNorm, Pool
from boildown.training.experts import flat_weights
from boildown.training.pool import ModelPool
from boildown.training.trainer import Trainer, shuffled_batches


@pytest.mark.parametrize(("name", "features", "parameters"), [("conv", 8192, 1_560_842), ("convnet", 2048, 320_010)])
def test_the_two_published_networks_have_their_sizes(name, features, parameters):
    network = build_network(name, 128, (3, 32, 32), 10, CPU, rng())
    assert network.head.in_features == features
    assert sum(parameter.numel() for parameter in network.parameters()) == parameters
    assert build_network(name, 128, (1, 28, 28), 10, CPU, rng()).head.in_features == features


@pytest.mark.parametrize(("side", "depth"), [(4, 2), (32, 3), (64, 4), (128, 5)])
def test_depth_follows_image_size(side, depth):
    network = build_network("conv", 2, (3, side, side), 2, CPU, rng())
    assert sum(isinstance(layer, nn.Conv2d) for layer in network.modules()) == depth


def test_lecun_weights_have_variance_one_over_fan_in():
    weight = build_network("conv", 64, (3, 32, 32), 10, CPU, rng()).body[-1].weight.detach()
    assert float(weight.var() * weight[0].numel()) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 9, 14)])
def test_every_architecture_learns(name, shape):
    labels = torch.arange(16) % 4
    batch = Batch.of(torch.randn(16, *shape, generator=rng()), labels, centred_targets(labels, 4))
    trainer = Trainer.fresh(Recipe(network=name, width=16, steps=150, lr=5e-3, schedule="cosine"), shape, 4, CPU, rng())
    assert (trainer.fit(batch.__getitem__, 16, rng())(batch.x).argmax(1) == labels).all()


def test_instance_norm_and_its_two_derivatives_agree_with_torch():
    x = torch.randn(2, 3, 4, 6, generator=rng(), dtype=torch.float64, requires_grad=True)
    weight, bias = torch.randn(2, 3, generator=rng(1), dtype=torch.float64, requires_grad=True)

    def ours(x, weight, bias):
        return torch.func.functional_call(InstanceNorm(3), {"weight": weight, "bias": bias}, x)

    assert_close(ours(x, weight, bias), functional.group_norm(x, 3, weight, bias))
    assert torch.autograd.gradcheck(ours, (x, weight, bias))
    assert torch.autograd.gradgradcheck(ours, (x, weight, bias))


def test_pool_is_average_pooling():
    x = torch.randn(2, 3, 5, 7, generator=rng())
    assert_close(Pool()(x), functional.avg_pool2d(x, 2))


def derivatives(layer, x):
    """The output, its gradients, and the gradient of those."""
    y = layer(x)
    first = torch.autograd.grad(y.square().sum(), (x, *layer.parameters()), create_graph=True)
    return y, *first, *torch.autograd.grad(first[1].square().sum(), x)


@pytest.mark.parametrize(("height", "width"), [(4, 4), (8, 12), (7, 8)])
@pytest.mark.parametrize("kind", ["Conv3x3", "PooledConv", "training norm", "folded norm"])
def test_winograd_gives_the_values_and_gradients_of_direct_convolution(monkeypatch, kind, height, width):
    with as_global(rng()):
        layer = NormalisedConv(32, 5, 3, 1) if "norm" in kind else getattr(winograd, kind)(32, 5)
        for parameter in layer.train(kind == "training norm").parameters():
            nn.init.normal_(parameter)
    x = torch.randn(17, 32, height, width, generator=rng(), requires_grad=True)
    monkeypatch.setattr(winograd, "_gains", lambda _: False)
    direct = derivatives(layer, x)
    monkeypatch.setattr(winograd, "_gains", lambda _: True)
    ours = derivatives(layer, x)
    assert torch.equal(ours[0], direct[0]) == (height == 7)
    for found, wanted in list(zip(ours, direct, strict=True))[: 1 if kind == "training norm" else None]:
        assert (found - wanted).norm() < 1e-4 * wanted.norm()


@pytest.mark.parametrize("name", ["conv", "convnet", "conv-avg"])
def test_an_update_moves_the_weights_alike_on_both_routes(monkeypatch, name):
    labels, moves = torch.arange(40) % 2, []
    batch = Batch.of(torch.randn(40, 3, 16, 16, generator=rng()), labels, centred_targets(labels, 2))
    monkeypatch.setattr(wrapper, "_CHUNK_BYTES", (0, 1 << 18))
    for gains in (False, True):
        monkeypatch.setattr(winograd, "_gains", lambda _, gains=gains: gains)
        trainer = Trainer.fresh(Recipe(network=name, width=64, optimiser="sgd"), (3, 16, 16), 2, CPU, rng())
        before = flat_weights(trainer.network)
        trainer.update(batch, 1.0, rng())
        moves.append(flat_weights(trainer.network) - before)
    assert 0 < (moves[0] - moves[1]).norm() < 2e-3 * moves[0].norm()


def test_transformed_weights_never_outlive_a_pass(monkeypatch):
    network = build_network("conv", 64, (3, 32, 32), 2, CPU, rng()).frozen()
    x = torch.randn(64, 3, 32, 32, generator=rng())
    monkeypatch.setattr(winograd, "_gains", lambda _: True)
    network.embed(x)
    network.reset(rng(1))
    few, many = network.features(x[:2]), network.embed(x)
    monkeypatch.setattr(winograd, "_gains", lambda _: False)
    assert torch.equal(few, network.features(x[:2]))
    assert_close(many, network.embed(x), atol=1e-4, rtol=0)


def test_chunks_and_recomputation_change_neither_features_nor_gradients(monkeypatch):
    network = build_network("conv-bn", 4, (3, 8, 8), 2, CPU, rng()).frozen()
    x = torch.randn(7, 3, 8, 8, generator=rng(), requires_grad=True)
    whole = network.features(x)
    monkeypatch.setattr(wrapper, "_CHUNK_BYTES", (2048, 2048))
    monkeypatch.setattr(wrapper, "_KEPT_BYTES", (0, 0))
    assert network.chunk(x) == 2
    assert_close(network.embed(x), whole)
    assert_close(*(torch.autograd.grad(features.square().sum(), x) for features in (whole, network.embed(x))))


def test_bf16_is_off_where_it_would_be_emulated(monkeypatch):
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA", raising=False)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    for native in (False, True):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda native=native: {"avx512_bf16": native}, raising=False)
        assert Hardware.detect("cpu").bf16 is native
    assert not Hardware.detect("cpu", "float32").bf16
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "avx2")
    assert not Hardware.detect("cpu").bf16


def test_protocol_schedules():
    quick, dc, wide = (named(name, Sizes(3, 10, 10)).recipe for name in ("quick", "dc", "frepo"))
    assert [quick.rate(step, 100) for step in (0, 25, 125, 500)] == pytest.approx([0, 2e-4, 1e-3, 1e-5])
    assert [wide.updates(n) for n in (10, 100, 200, 500, 1000, 5000)] == [
        1000,
        2000,
        20000,
        5000,
        10000,
        40000,
    ]
    assert dc.updates(500) == 2000
    assert [dc.rate(step, 500) for step in (1001, 1002)] == pytest.approx([0.01, 0.001])


@pytest.mark.parametrize(("always_full", "sizes"), [(True, [4] * 5), (False, [4, 4, 2, 4, 4, 2])])
def test_batches_cover_each_example_once_a_pass(always_full, sizes):
    batches = [batch for batch, _ in zip(shuffled_batches(10, 4, always_full, rng()), sizes, strict=False)]
    assert list(map(len, batches)) == sizes
    assert torch.cat(batches).bincount().tolist() == [2] * 10


def test_pool_staggers_ages_mixes_architectures_and_replaces_the_old():
    pool = ModelPool(Recipe(network="conv,conv-bn", width=4, steps=1), task(), size=2, lifetime=4)
    assert pool.ages == [0, 2]
    assert [trainer.whole_batches for trainer in pool.trainers] == [False, True]
    labels, ages = torch.arange(3), []
    for step in range(6):
        pool.age(Batch.of(torch.randn(3, 1, 8, 8, generator=rng()), labels, centred_targets(labels, 3)), rng(step))
        ages.append((pool.ages[0], pool.trainers[0].optimiser.count))
    assert ages == [(1, 1), (2, 2), (3, 3), (4, 4), (0, 0), (1, 1)]


@pytest.mark.parametrize(
    ("name", "width", "wanted"), [("resnet", 14, False), ("resnet", 16, True), ("own:it", 0, False)]
)
def test_a_narrow_strided_shortcut_keeps_a_network_off_the_layout_that_crashes(name, width, wanted):
    own = {"own:it": lambda: nn.Conv2d(3, 8, 1, stride=2)}
    assert build_network(name, width, (3, 8, 8), 2, CPU, rng(), own).channels_last == wanted
