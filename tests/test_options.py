"""Every option has its effect or is refused, and few of them have a say in the protocol."""

from dataclasses import fields

import numpy as np
import pytest
import tiny_models
import torch
from samples import encoded, patterns, write
from torch import nn

import boildown
from boildown import InputError
from boildown.api.planning import Request
from boildown.api.protocols import protocol_name
from boildown.core.hardware import Hardware
from boildown.extend import Group, Loss, Method
from boildown.inits import REAL_STARTS
from boildown.methods import METHODS
from boildown.networks import pretrained
from boildown.privacy.effort import Effort
from boildown.training import teacher
from boildown.training.ensemble import Learners

BRIEF = {"ipc": 2, "steps": 1, "check": False}
SMALL = {
    "frepo": {"width": 4, "real_batch": 12, "pool_size": 1, "pool_every": 1, "lifetime": 3},
    "dc": {"width": 4, "real_batch": 4, "inner": 2},
    "dsa": {"width": 4, "real_batch": 4, "inner": 2},
    "mtt": {
        "steps": 4,
        "width": 4,
        "experts": 4,
        "steps_per_expert": 1,
        "interval": 2,
        "max_start": 2,
        "span": 2,
        "unroll": 2,
    },
}
OTHER_VALUES = {"network": "mlp", "init": "noise", "sampler": "loss", "whitening": "spectral", "max_examples": 3}
OTHER_VALUES |= {"steps_per_expert": 9, "features": "network", "label_lr": 0.02, "bits": 5}
OPTIONS = [
    {"ipc": 3},
    {"ipc": None, "bytes": "9kB"},
    {"form": "tiles"},
    {"preset": "paper"},
    {"boost": True},
    {"flip": True},
    {"soft_labels": True},
    {"epsilon": 1},
    {"init": "kcenter"},
    {"size": 4},
    {"classes": "1,0"},
    {"sampler": "loss"},
    {"steps": 5},
]


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return f"hf:{tiny_models.resnet(tmp_path_factory.mktemp('models') / 'resnet')}"


@pytest.fixture
def quickly(monkeypatch):
    monkeypatch.setattr(Effort, "surrogate", lambda effort: (4, 1))
    monkeypatch.setattr(Learners, "updates", lambda self, examples: 0 if self.are_heads else 2)
    monkeypatch.setattr(teacher, "_CACHE_VERSION", "quickly")


@pytest.fixture
def photos(backbone, monkeypatch):
    monkeypatch.setattr(pretrained, "_hub_model", lambda _: pretrained.Pretrained(backbone[3:]))
    for i, (image, label) in enumerate(zip(*patterns([12, 12]), strict=True)):
        write(f"photos/{label}/{i}.png", encoded(image.repeat(17, 0).repeat(19, 1)))
    return "photos"


def another_value(spec, value):
    if spec.name in OTHER_VALUES and OTHER_VALUES[spec.name] != value:
        return OTHER_VALUES[spec.name]
    if choices := spec.metadata["choices"]:
        return next(choice for choice in choices if choice != value)
    if isinstance(value, bool):
        return not value
    return (2 if value == 1 else 1) if isinstance(value, int) else value / 2 or 0.5


def result(data, options):
    """What a user gets, without the record of what was asked. None if it is refused."""
    try:
        small = boildown.distill(data, check=False, **options)
    except InputError:
        return None
    return small.digest(), small.protocol, small.privacy


@pytest.mark.parametrize(
    ("method", "protocol"),
    [
        *((name, "quick") for name in METHODS),
        ("frepo", "plain"),
        ("paint", None),
        ("paint", "plain"),
        ("herding", None),
        ("grow", None),
    ],
)
def test_no_accepted_option_or_setting_leaves_the_result_unchanged(method, protocol, backbone, quickly):
    data, settings = patterns([24, 30, 100]), {}
    network = {"network": backbone} if (method, protocol) == ("paint", None) else {}
    options = {"method": method, "ipc": 2, "protocol": protocol, **network}
    if method not in REAL_STARTS:
        settings = {"steps": 3} | ({} if method == "paint" else SMALL.get(method, {"width": 4, "real_batch": 12}))
        settings |= {"bits": 32} if protocol == "quick" else {}
    read = boildown.read(data)
    plan = Request.of(2, method, settings | network, protocol=protocol).plan(read)
    changes = {
        spec.name: {"set": settings | {spec.name: another_value(spec, getattr(own, spec.name))}}
        for own in (plan.settings, plan.form_settings)
        for spec in fields(own)
        if spec.name != "precision" or Hardware.detect().bf16
    }
    before = result(read, options | {"set": settings})
    assert before and changes
    assert [name for name, change in changes.items() if result(read, options | change) == before] == []
    assert [change for change in OPTIONS if result(data, options | {"set": settings} | change) == before] == []


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"method": "dm", "set": {"joint": False}}, "no kernel"),
        ({"set": {"bits": 4}}, "8-bit pixels"),
        ({"set": {"platt": False, "leniency": 0.3}}, "platt is off"),
        ({"set": {"whitening": "zca"}}, 'protocol="quick"'),
        ({"init": "noise", "set": {"features": "network"}}, "compares no images"),
        ({"method": "herding"}, "no use for steps"),
        ({"method": "herding", "steps": None, "tensorboard": "curve"}, "no loss to plot"),
        ({"method": "paint", "protocol": "quick"}, "plain and pretrained, not quick"),
        ({"method": "paint", "init": "noise"}, "start from their crowds"),
        ({"network": "mlp", "protocol": "quick", "set": {"moments": 1}}, "no feature maps"),
        ({"protocol": "rfad", "flip": False}, "never augments"),
        ({"protocol": "quick", "soft_labels": True}, "learned labels already"),
    ],
)
def test_a_refusal_gives_the_reason(toy, options, why):
    with pytest.raises(InputError, match=why):
        boildown.distill(toy, **BRIEF | options)


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ({"photos": False}, "plain"),
        ({"photos": True}, "pretrained"),
        ({"photos": True, "named": "quick"}, "quick"),
        ({"photos": True, "authors": "dc"}, "dc"),
        ({"photos": True, "memory": "plain"}, "plain"),
        ({"photos": False, "pretrained_network": True}, "pretrained"),
        ({"photos": False, "pretrained_network": True, "named": "frepo"}, None),
        ({"photos": False, "pretrained_network": True, "memory": "plain"}, None),
        ({"photos": True, "pretrained_network": False}, None),
        ({"photos": False, "named": "quick", "memory": "plain"}, None),
    ],
)
def test_the_protocol_follows_from_few_things_and_conflicts_are_refused(given, name):
    if name:
        assert protocol_name(**given) == name
    else:
        with pytest.raises(InputError):
            protocol_name(**given)


@pytest.mark.parametrize("options", [{}, {"set": {"max_examples": 1}}, {"set": {"image_lr": 0.01}}, {"size": 160}])
def test_inspect_and_a_dry_run_describe_the_set_that_photos_get_whatever_the_settings(photos, options):
    small = boildown.distill(photos, steps=2, check=False, **options)
    dry = boildown.distill(photos, steps=2, dry_run=True, **options)
    seen, side = boildown.inspect(photos, size=options.get("size")), options.get("size", 224)
    made = small.protocol.name, list(small.shape), len(small)
    assert made == (dry["protocol"], dry["shape"], dry["examples"]) == ("pretrained", [3, side, side], 2)
    assert made == (seen["protocol"], seen["shape"], 2 * seen["ipc"]) and dry["method"] == small.run.method == "paint"


def test_painting_fewer_pictures_at_once_gives_each_as_many_steps(toy, backbone):
    def steps(at_once):
        return Request.of(4, None, {"network": backbone, "max_examples": at_once}).plan(toy).settings.steps

    assert steps(1) == 3 * steps(3) == 12 * steps(0)


def test_a_factory_is_never_handed_thumbnails_unasked(photos):
    def network():
        return nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 2))

    for options in ({}, {"protocol": "plain"}, {"method": "dm"}):
        with pytest.raises(InputError, match="`size`"):
            boildown.distill(photos, network=network, **BRIEF | options)
    assert boildown.distill(photos, network=network, protocol="plain", size=40, **BRIEF).shape == (3, 40, 40)


def test_a_method_of_ones_own_always_gets_images(photos, backbone):
    shapes = set()

    class Means(Method):
        def __init__(self, settings, task):
            super().__init__(settings, task)
            self.groups = [Group(range(task.classes), real=4)]

        def loss(self, synthetic, real, rng):
            shapes.add(real.shape)
            return Loss((synthetic.x.mean(0) - real.x.mean(0)).square().sum())

    assert shapes == {boildown.distill(photos, method=Means, **BRIEF).shape} and min(next(iter(shapes))[1:]) == 32
    with pytest.raises(InputError, match="would have no part"):
        boildown.distill(photos, method=Means, network=backbone, **BRIEF)


def test_new_data_takes_the_memorys_spelling_and_its_network(toy, backbone, caplog):
    caplog.set_level("INFO", "boildown")
    images, labels = patterns([20, 20])
    memory = boildown.distill((images, np.array(["cat", "dog"])[labels]), growing=True, **BRIEF)
    both = boildown.distill((images[::-1], np.array(["CAT", "eel"])[labels]), memory=memory, **BRIEF)
    assert both.classes == ["cat", "dog", "eel"] and torch.equal(both.images[2:4], memory.images[2:4])
    assert "has the classes 'cat' too, and stands for 50%" in caplog.text
    for network in ("cnn", backbone):
        with pytest.raises(InputError, match="memory was made for"):
            boildown.distill(toy, memory=memory, network=network, **BRIEF)
