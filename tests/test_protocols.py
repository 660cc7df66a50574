"""One value says who will train on a set, and everything follows it."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny_models
import torch
from PIL import Image
from samples import CPU, patterns, rng
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import boildown
from boildown.api.planning import Request
from boildown.core.protocol import PROTOCOLS, Sizes, named, pretrained
from boildown.core.task import Batch, centred_targets
from boildown.evaluation import scoring
from boildown.forms import FORMS
from boildown.networks.batchnorm import NormalisedConv
from boildown.networks.catalogue import build_network
from boildown.ops.augment import augment
from boildown.sets.storage import Storage
from boildown.training.model import train_model
from boildown.training.trainer import Trainer

SHORT = {"ipc": 2, "steps": 3, "check": False}
PLAIN = named("plain", Sizes(3, 3, 2))


def planned(data, method="frepo", settings=None, **options):
    return Request.of(2, method, settings or {}, **options).plan(data)


@pytest.mark.parametrize(
    ("method", "preset", "settings", "wanted"),
    [
        ("frepo", "fast", {}, "plain"),
        ("herding", "fast", {}, "plain"),
        ("frepo", "paper", {}, "frepo"),
        ("kip", "fast", {}, "quick"),
        ("rfad", "paper", {}, "rfad"),
        ("dm", "fast", {}, "dc"),
        ("frepo", "fast", {"max_examples": "4"}, "plain"),
        ("frepo", "fast", {"whitening": "none", "clamp": True}, "plain"),
    ],
)
def test_default_protocols(toy, method, preset, settings, wanted):
    assert planned(toy, method, settings, preset=preset).task.protocol.name == wanted


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("options", [{}, {"method": "rfad", "preset": "paper", "set": {"width": 4, "real_batch": 9}}])
def test_a_plain_set_is_exactly_its_exported_folder(toy, form, options):
    boildown.distill(toy, "set.safetensors", form=form, protocol="plain", **SHORT | {"ipc": 5} | options)
    small = boildown.load("set.safetensors")
    assert boildown.export(small, "out")["dropped"] == [] and small.learned is None
    files = np.stack([Image.open(path) for path in sorted(Path("out").glob("*/*.png"))])
    assert torch.equal(torch.tensor(files).permute(0, 3, 1, 2) / 255, small.images)


@pytest.mark.parametrize("kind", ["grey", "no blue"])
def test_a_plain_set_gains_no_colour_that_its_source_lacks(kind):
    images, labels = patterns([30, 30])
    images = images[..., [0, 0, 0]] if kind == "grey" else images * np.uint8([1, 1, 0])
    red, green, blue = boildown.distill((images, labels), **SHORT | {"steps": 20}).images.unbind(1)
    assert red.std() > 0.1 and ((red == green) & (red == blue) if kind == "grey" else blue == 0).all()


def test_methods_see_the_rounded_pixels_and_gradients_pass_through(toy):
    plan = planned(toy)
    distiller = plan.maker.start(plan, toy, None).stepper
    x = distiller.synthetic().x
    levels = 255 * distiller.codes.form.unwhiten(x)
    assert_close(levels, levels.round().clamp(0, 255), atol=1e-3, rtol=0)
    assert not torch.allclose(x, distiller.codes.form())
    assert torch.equal(torch.autograd.grad(x.sum(), distiller.codes.form.whitened)[0], torch.ones_like(x))


def test_the_check_fit_and_every_score_train_the_network_that_the_set_was_made_for(toy, monkeypatch, hurried):
    trained, train = set(), scoring.train_model
    monkeypatch.setattr(
        scoring, "train_model", lambda p, *rest: trained.add((p.name, p.recipe.network)) or train(p, *rest)
    )
    boildown.distill(toy, "set.safetensors", ipc=2, steps=3, network="mlp", protocol="dc")
    boildown.report("set.safetensors", "page.html", data=toy, runs=1)
    boildown.audit("set.safetensors", toy)
    assert trained == {("dc", "mlp")}
    assert not any(isinstance(layer, nn.Conv2d) for layer in boildown.load("set.safetensors").fit().modules())
    (scored,) = boildown.evaluate("set.safetensors", toy, protocol="quick", runs=1, baseline=False)["results"]
    assert (scored["recipe"]["warmup"], scored["recipe"]["loss"]) == (125, "mse")
    assert trained == {("dc", "mlp"), ("quick", "conv")}


def test_fit_asks_for_the_factory_of_an_own_network(toy):
    def tiny():
        return nn.Sequential(nn.Flatten(), nn.Linear(192, 5), nn.Tanh(), nn.Linear(5, 3))

    small = boildown.distill(toy, network=tiny, **SHORT)
    with pytest.raises(boildown.InputError, match=r"tiny\. Pass its factory"):
        small.fit()
    assert any(isinstance(layer, nn.Tanh) for layer in small.fit(tiny).modules())


@pytest.mark.parametrize("method", ["frepo", "dsa", "dm", "mtt"])
def test_only_classes_that_survive_a_mirror_are_mirrored(method):
    images, labels = patterns([200, 200])
    either_way = np.where(np.random.default_rng(0).random((400, 1, 1, 1)) < 0.5, images, images[:, :, ::-1])
    tasks = [planned(boildown.read((pixels, labels)), method).task for pixels in (images, either_way)]
    assert [task.mirror for task in tasks] == [False, True]


def test_new_classes_are_made_for_their_memorys_protocol(whitened):
    images, labels = patterns([20, 20], seed=1)
    assert boildown.distill((images, labels + 5), memory=whitened, **SHORT).protocol == whitened.protocol
    with pytest.raises(boildown.InputError, match="made for quick"):
        boildown.distill((images, labels + 5), memory=whitened, protocol="plain", **SHORT)


def test_plain_scores_a_set_as_its_files_would_hold_it(whitened, toy, hurried):
    as_files = replace(
        whitened, storage=Storage.of_pixels((whitened.images.clamp(0, 1) * 255).round() / 255), learned=None
    )
    scorer = scoring.Scorer.of(toy, PLAIN, CPU, 0, {})
    ours, theirs = (small.batch(scorer.preparation, PLAIN) for small in (whitened, as_files))
    assert torch.equal(ours.x, theirs.x) and torch.equal(ours.target, theirs.target)
    assert not torch.equal(whitened.images, as_files.images)


def test_plain_training_equals_torchs_adamw_under_one_cycle():
    recipe = replace(PLAIN.recipe, network="cnn", width=4, steps=20, augment="none")
    labels = torch.arange(6) % 3
    batch = Batch.of(torch.randn(6, 3, 8, 8, generator=rng()), labels, centred_targets(labels, 3))
    ours = Trainer.fresh(recipe, (3, 8, 8), 3, CPU, rng()).fit(batch.__getitem__, 6, rng()).network
    theirs = build_network("cnn", 4, (3, 8, 8), 3, CPU, rng())
    optimiser = torch.optim.AdamW(theirs.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=20)
    for _ in range(20):
        optimiser.zero_grad()
        functional.cross_entropy(theirs(batch.x), labels).backward()
        optimiser.step()
        schedule.step()
    assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-5, rtol=0)


def test_plains_updates_grow_with_the_set_and_a_shortened_plain_keeps_its_batch():
    assert [PLAIN.recipe.updates(count) for count in (10, 100, 2000, 50_000)] == [500, 500, 2236, 11_180]
    brief = PLAIN.abridged(2000).recipe
    assert (brief.updates(2000), brief.batch) == (500, 50)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_head_on_soft_labels_is_logistic_regression_on_weighted_copies(classes):
    x = functional.normalize(torch.randn(20, 5, generator=rng()))
    shares = (3 * torch.randn(20, classes, generator=rng(1))).softmax(1)
    batch = Batch.of(x[..., None, None], shares.argmax(1), shares - 1 / classes)
    model = train_model(pretrained("hf:x/y").with_soft_labels(), batch.__getitem__, 20, classes, CPU, rng(), {})
    copies = x.repeat_interleave(classes, 0).double(), torch.arange(classes).repeat(20)
    theirs = LogisticRegression(alpha=0.01, tol=1e-8).fit(*copies, sample_weight=shares.flatten())
    assert_close(model(batch.x).softmax(1), torch.tensor(theirs.predict_proba(x)).float(), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("protocol", "network"), [(None, None), ("plain", "cnn"), ("dc", "mlp"), ("quick", "mlp"), (None, "hf:model")]
)
def test_every_training_learns_the_soft_labels(toy, hurried, tmp_path, protocol, network):
    """These name the next class, so a network that honours them does worse than chance."""
    tiny_models.vit(tmp_path / "model")
    real = boildown.distill(toy, ipc=4, method="random", network="cnn", check=False)
    soft = replace(real, learned=0.9 * real.targets.roll(1, 1), protocol=real.protocol.with_soft_labels())
    options = {"protocol": protocol, "network": network, "runs": 1, "baseline": False}
    hard, wrong = (boildown.evaluate(one, toy, **options)["overall"]["mean"] for one in (real, soft))
    assert wrong < 1 / 3 < hard
    if network == "hf:model":
        assert torch.equal(soft.fit(network)(soft.images).argmax(1), (soft.labels + 1) % 3)


def test_plain_standardises_by_the_sets_own_statistics():
    labels = torch.arange(6) % 3
    x = 3 + 5 * torch.randn(6, 3, 8, 8, generator=rng())
    batch = Batch.of(x, labels, centred_targets(labels, 3))
    seen = train_model(PLAIN.shortened(1, 6), batch.__getitem__, 6, 3, CPU, rng(), {}).standardise(x)
    assert_close(torch.stack([seen.mean((0, 2, 3)), seen.std((0, 2, 3)) - 1]), torch.zeros(2, 3), atol=0.01, rtol=0)


@pytest.mark.parametrize("flip", [False, True])
def test_crops_are_the_windows_of_a_reflected_border(flip):
    image = torch.rand(1, 2, 8, 16, generator=rng())
    padded = functional.pad(image, (2, 2, 1, 1), "reflect")[0]
    windows = [padded[:, top : top + 8, left : left + 16] for top in range(3) for left in range(5)]
    wanted = {window.numpy().tobytes() for window in windows + [w.flip(2) for w in windows] * flip}
    assert {crop.numpy().tobytes() for crop in augment(image.expand(600, -1, -1, -1), "crop", flip, rng())} == wanted


@pytest.mark.parametrize(("name", "parameters"), [("cnn", 188_810), ("vgg", 246_314), ("resnet", 308_826)])
def test_the_plain_networks_have_their_sizes_and_gain_a_block_as_images_double(name, parameters):
    small, large = (build_network(name, 32, (3, side, side), 10, CPU, rng()) for side in (32, 64))
    assert sum(parameter.numel() for parameter in small.parameters()) == parameters
    assert len(large.body) > len(small.body) and large.head.in_features == small.head.in_features


def test_a_folded_batch_norm_equals_the_two_layers():
    layer, x = NormalisedConv(3, 4, 3, 2), torch.randn(5, 3, 8, 8, generator=rng())
    nn.init.normal_(layer.norm.weight, generator=rng())
    nn.init.normal_(layer.norm.bias, generator=rng(1))
    layer(2 * x + 1)
    assert_close(layer.eval()(x), layer.norm(layer.convolution(x)))


# The first takes no steps, and no set is made for the second.
@pytest.mark.parametrize("name", [name for name in PROTOCOLS if name not in ("pretrained", "finetune")])
def test_an_abridged_protocol_is_cheap_and_keeps_what_the_set_was_made_for(name):
    whole = named(name, Sizes(3, 10, 10))
    brief = whole.abridged(100)
    assert brief.recipe.width == 32 and math.isclose(brief.recipe.updates(100), 500)
    assert replace(brief, recipe=whole.recipe) == whole and brief.recipe.loss == whole.recipe.loss


def test_a_whitened_set_is_scored_behind_the_whitening_that_fit_has(whitened, toy, monkeypatch):
    seen, train = [], scoring.train_model

    def spy(protocol, take, count, *rest):
        seen.append(take(torch.arange(count)).x)
        return train(protocol.shortened(2, count), take, count, *rest)

    monkeypatch.setattr(scoring, "train_model", spy)
    monkeypatch.setattr(scoring, "_CACHE_VERSION", "spied")
    own, named = (
        boildown.evaluate(whitened, toy, protocol=name, runs=1, baseline=False)["results"][0]
        for name in (None, "quick")
    )
    assert (own["whitening"], named["whitening"], own["updates"]) == ("spectral", "zca", 500)
    fitted = whitened.fit().prepare(whitened.images)
    assert torch.allclose(seen[0], fitted, atol=1e-5) and not torch.allclose(seen[1], fitted, atol=0.01)
