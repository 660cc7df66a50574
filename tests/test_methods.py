import re
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from learning import assert_learns
from samples import patterns, rng, task
from torch import nn
from torch.testing import assert_close

import boildown
from boildown.core.task import Batch, centred_targets
from boildown.extend import check_method
from boildown.forms import FORMS
from boildown.methods import METHODS
from boildown.methods.dc import gradient_distance
from boildown.training import experts

TINY = {
    "frepo": {"real_batch": 12, "pool_size": 2, "lifetime": 1},
    "kip": {"real_batch": 12},
    "rfad": {"real_batch": 12, "networks": 2},
    "dc": {"real_batch": 4, "inner": 1},
    "dsa": {"real_batch": 4, "inner": 1},
    "dm": {"real_batch": 4},
    "mtt": {"experts": 2, "steps_per_expert": 1, "interval": 2, "max_start": 2, "span": 1, "unroll": 2},
}
DOCS = Path(__file__).parent.parent / "docs"


def tiny_run(data, name, steps=2, settings=None, **options):
    settings = {"width": 8, **TINY[name], **(settings or {})}
    if name == "kip" and (options.get("preset") == "paper" or settings.get("kernel") == "ntk"):
        del settings["width"]  # That kernel has no network.
    if options.get("ipc") == 1:
        settings.pop("inner", None)  # A network then serves only one step.
    return boildown.distill(data, method=name, steps=steps, set=settings, check=False, **{"ipc": 2, **options})


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize(
    ("form", "preset", "shape"),
    [(form, *case) for form in FORMS for case in (("fast", (3, 8, 12)), ("paper", (1, 8, 8)))]
    + [("pixels", "fast", (1, 8, 8)), ("pixels", "paper", (3, 8, 12))],
)
def test_contract(name, preset, shape, form):
    check_method(METHODS[name], TINY[name], preset=preset, shape=shape, form=form, ipc=5 if form == "haba" else 2)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize(("protocol", "preset"), [("plain", "paper"), ("quick", "fast"), ("dc", "fast")])
def test_contract_under_other_protocols(name, protocol, preset):
    check_method(METHODS[name], TINY[name], protocol=protocol, preset=preset, form="tiles")


@pytest.mark.parametrize("name", [name for name in METHODS if name != "mtt"])
def test_contract_with_the_loss_sampler(name):
    check_method(METHODS[name], TINY[name] | {"sampler": "loss"})


def test_contract_catches_a_method_that_cheats():
    class Stateful(METHODS["dm"]):
        def loss(self, synthetic, real, rng):
            self.pool.redraw(rng)
            return super().loss(synthetic, real, rng)

    class Forgetful(METHODS["dm"]):
        seen = 0

        def advance(self, synthetic, step, rng):
            self.seen += 1
            self.pool.redraw(rng.manual_seed(self.seen))

    for method, law in ((Stateful, "change no state"), (Forgetful, "all state")):
        with pytest.raises(AssertionError, match=law):
            check_method(method)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("ipc", [1, 3, 7, 100])
def test_any_ipc(toy, name, ipc):
    assert tiny_run(toy, name, ipc=ipc).labels.bincount().tolist() == [ipc] * 3


def batches(real_each=4):
    """A synthetic and a real batch in float64."""
    labels, real_labels = torch.arange(3).repeat_interleave(2), torch.arange(3).repeat_interleave(real_each)
    x, real_x = (torch.randn(len(y), 1, 8, 8, generator=rng(len(y))).double() for y in (labels, real_labels))
    targets = 0.2 * centred_targets(labels, 3).double() + 0.02 * torch.randn(6, 3, generator=rng())
    real = Batch.of(real_x, real_labels, centred_targets(real_labels, 3).double())
    return Batch.of(x, labels, targets), replace(real, weight=0.5 + torch.rand(len(real), generator=rng()).double())


def build(name, preset="fast", **changes):
    job = task(protocol=METHODS[name].default_protocol(preset))
    settings = getattr(METHODS[name], preset)(job).updated({"width": 4, **TINY[name], **changes})
    return METHODS[name](settings, job).double()


@pytest.mark.parametrize("flip", [False, True])
def test_frepo_loss_and_gradient_equal_a_slow_float64_oracle(flip):
    (synthetic, real), method = batches(), build("frepo", "paper", flip=flip)
    body = method.pool.current.body

    def oracle(x, y):
        images, labels = (np.concatenate([x, x[..., ::-1]]), np.concatenate([y, y])) if flip else (x, y)
        support, query = (
            [body(torch.tensor(one)[None]).numpy().ravel() for one in part] for part in (images, real.x.numpy())
        )
        kernel = np.array([[a @ b for b in support] for a in support])
        solved = np.linalg.solve(kernel + 1e-6 * np.trace(kernel) / len(kernel) * np.eye(len(kernel)), labels)
        errors = [
            0.5 * np.sum(([q @ s for s in support] @ solved - t) ** 2)
            for q, t in zip(query, real.target.numpy(), strict=True)
        ]
        margin = np.mean([min(row[-1] - row[-2], 1 / 3) for row in np.sort(y)])
        return np.mean(real.weight.numpy() * errors) - margin

    x, y = synthetic.x.numpy().copy(), synthetic.target.numpy().copy()
    wanted = oracle(x, y)
    slopes = []
    for seed in range(5):
        dx, dy = (np.random.default_rng(seed).normal(size=part.shape) for part in (x, y))
        slopes.append((dx, dy, (oracle(x + 1e-7 * dx, y + 1e-7 * dy) - oracle(x - 1e-7 * dx, y - 1e-7 * dy)) / 2e-7))
    # The product's own path, in the float32 that it really runs in.
    leaves = [torch.tensor(part, dtype=torch.float32, requires_grad=True) for part in (x, y)]
    real = Batch(real.x.float(), real.target.float(), real.label, real.weight.float())
    loss = method.float().loss(Batch.of(leaves[0], synthetic.label, leaves[1]), real, rng()).value
    to_x, to_y = torch.autograd.grad(loss, leaves)
    assert loss.item() == pytest.approx(wanted, abs=1e-5)
    for dx, dy, slope in slopes:
        assert np.sum(to_x.numpy() * dx) + np.sum(to_y.numpy() * dy) == pytest.approx(slope, rel=1e-3, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        *((name, {}) for name in METHODS),
        ("kip", {"kernel": "ntk"}),
        ("kip", {"kernel": "nngp"}),
        ("rfad", {"platt": False}),
    ],
)
def test_gradient_of_each_loss(name, changes):
    (synthetic, real), method = batches(), build(name, **changes)
    if name == "mtt":
        start = experts.flat_weights(method.student)
        method.experts = [lambda: torch.stack([start, start + 0.01 * torch.randn(len(start), generator=rng())])]

    def loss(x, target):
        return method.loss(replace(synthetic, x=x, target=target), real, rng(3)).value

    inputs = synthetic.x.requires_grad_(), synthetic.target.requires_grad_(method.learns_labels)
    gradients = torch.autograd.grad(loss(*inputs), [part for part in inputs if part.requires_grad])
    for which, gradient in enumerate(gradients):
        direction = torch.randn(gradient.shape, generator=rng(which)).double()
        ends = [
            loss(*(part + step * direction if i == which else part for i, part in enumerate(inputs)))
            for step in (1e-7, -1e-7)
        ]
        assert (gradient * direction).sum().item() == pytest.approx((ends[0] - ends[1]).item() / 2e-7, rel=1e-4)


def test_gradient_distance_by_hand():
    ours, theirs = (
        torch.tensor([[1.0, 0.0], [0.0, 2.0], [3.0, 0.0]]),
        torch.tensor([[5.0, 0.0], [1.0, 0.0], [-1.0, 0.0]]),
    )
    assert float(gradient_distance([ours], [theirs])) == pytest.approx(0 + 1 + 2, abs=1e-5)


def test_dm_equals_a_loop_over_classes():
    (synthetic, real), method = batches(), build("dm", augment="none")
    ours, theirs = (
        method.pool.current.features(synthetic.x),
        real.weight[:, None] * method.pool.current.features(real.x),
    )
    looped = sum(
        (ours[synthetic.label == c].mean(0) - theirs[real.label == c].mean(0)).square().sum() for c in range(3)
    )
    assert_close(method.loss(synthetic, real, rng()).value, looped)


def test_mtt_caches_experts_by_data_and_recipe(toy, monkeypatch):
    trained, train = [], experts._train
    monkeypatch.setattr(experts, "_train", lambda *arguments: trained.append(1) or train(*arguments))
    counts = []
    other = boildown.read(patterns([40, 40, 40], seed=1))
    for data, rate, seed in ((toy, 0.011, 0), (toy, 0.011, 1), (toy, 0.012, 0), (other, 0.011, 0)):
        tiny_run(data, "mtt", settings={"expert_lr": rate}, seed=seed)
        counts.append(len(trained))
    assert counts == [2, 2, 4, 6]


@pytest.mark.parametrize(("steps", "wanted"), [(0, 1), (3, 1), (4, 2), (10, 3)])
def test_a_short_mtt_run_trains_only_the_experts_that_it_can_use(toy, monkeypatch, tmp_path, steps, wanted):
    monkeypatch.setenv("BOILDOWN_CACHE", str(tmp_path))
    tiny_run(toy, "mtt", steps=steps, settings={"experts": 3, "steps_per_expert": 3})
    assert len(list((tmp_path / "experts").glob("*.safetensors"))) == wanted


def test_mtt_stores_a_positive_learned_rate(toy):
    tiny_run(toy, "mtt", steps=6, settings={"rate_lr": 1.0, "student_lr": 0.5}).save("set.safetensors")
    assert 0 < boildown.load("set.safetensors").protocol.recipe.lr != 0.5


def test_label_solve_alone_improves_the_kernel_fit(toy):
    from boildown.ops.kernels import relu_kernels
    from boildown.ops.ridge import ridge_solve
    from boildown.ops.whitening import Whitening

    errors = []
    for solve in (False, True):
        small = tiny_run(toy, "kip", steps=0, settings={"kernel": "ntk", "label_solve": solve, "whitening": "spectral"})
        whiten = Whitening(small.whitening)
        support, real = whiten(small.images).flatten(1), whiten(torch.cat(list(toy.train.chunks()))).flatten(1)
        predicted = relu_kernels(real, support, 1)[1] @ ridge_solve(
            relu_kernels(support, support, 1)[1], small.targets, 1e-3
        )
        errors.append((predicted - centred_targets(toy.train.labels, 3)).square().sum())
    assert errors[1] < 0.9 * errors[0]


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("preset", ["fast", "paper"])
@pytest.mark.parametrize("hazard", ["noise", "scaled", "step", "overflow", "duplicates", "few features"])
def test_non_finite_values_never_reach_a_set(name, preset, hazard):
    images, labels = patterns([20, 20, 20])
    rate = getattr(METHODS[name], preset)(task()).image_lr
    settings = {
        "noise": {"init": "noise"},
        "step": {"image_lr": 1000 * rate},
        "overflow": {"image_lr": 1e30, "clamp": False},
        "few features": {"width": 1},
    }.get(hazard, {})
    images = {"scaled": 100.0 * (images - 128.0), "duplicates": images[20 * labels]}.get(hazard, images)
    options = {"preset": preset, "ipc": 10 if hazard == "few features" else 2}
    options |= {"protocol": "quick"} if (name, preset, hazard) == ("frepo", "fast", "overflow") else {}  # plain clamps.
    try:
        small = tiny_run((images, labels), name, 4, settings, **options)
    except boildown.InputError as error:
        assert hazard in ("step", "overflow") and "image_lr" in str(error)
    else:
        assert small.images.isfinite().all() and small.targets.isfinite().all()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"method": "mtt", "sampler": "loss"}, "no real batches"),
        ({"method": "mtt", "boost": True}, "no real batches"),
        ({"method": "herding", "sampler": "loss"}, "learns nothing"),
        ({"method": "dm", "set": {"label_lr": 0.1}}, "no gradient"),
    ],
)
def test_meaningless_combinations_are_refused_before_the_data_is_read(options, reason):
    with pytest.raises(boildown.InputError, match=reason):
        boildown.distill("no such data", **options)


@pytest.mark.parametrize(("name", "init"), [("rfad", "ntk-coreset"), ("dc", "lightweight-coreset")])
def test_boost_pairs_an_init_with_the_loss_sampler(toy, name, init):
    settings = tiny_run(toy, name, boost=True).made_with["settings"]
    assert (settings["init"], settings["sampler"]) == (init, "loss")


def test_the_documented_method_runs_from_its_own_file(command, toy_file):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "own-method.md").read_text(), re.DOTALL)
    Path("moments.py").write_text(blocks[0])
    check_method(runpy.run_path("moments.py")["Moments"])
    command("distill", toy_file, "--method", "moments.py:Moments", "--steps", 2, "--no-check", "-o", "m.safetensors")
    assert boildown.load("m.safetensors").run.method == "own:Moments"
    assert_learns(method="moments.py:Moments")


def test_own_network_distils_repeatably_and_is_never_imported_from_a_file(toy):
    def factory():
        return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Dropout(), nn.Flatten(), nn.Linear(144, 1000))

    first, second = (boildown.distill(toy, ipc=1, steps=6, network=factory, check=False) for _ in range(2))
    assert torch.equal(first.images, second.images)
    first.protocol = first.protocol.changed(network="os:abort")
    with pytest.raises(boildown.InputError, match="Unknown network"):
        first.fit()
