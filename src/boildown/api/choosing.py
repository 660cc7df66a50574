"""`choices`."""

from dataclasses import fields

lazy import torch

from boildown.api.results import Choice
from boildown.core.display import public
from boildown.core.errors import choose
lazy from boildown.api.planning import maker_for
lazy from boildown.core.contracts import Method, MethodSettings
lazy from boildown.core.hardware import Hardware
lazy from boildown.core.protocol import Sizes, named
lazy from boildown.core.settings import Settings
lazy from boildown.core.task import Task
lazy from boildown.engine.plan import Choices
lazy from boildown.forms import FORMS

_HELP = {
    "methods": {
        "frepo": "A ridge head fitted on the set's features should classify real images. The best here.",
        "kip": "Kernel ridge regression with a fixed kernel.",
        "rfad": "Ridge regression on the features of wide random networks.",
        "dc": "The set should give a network the gradients that real images do.",
        "dsa": "The same, with both sides augmented alike.",
        "dm": "Each class's mean features under random networks should match.",
        "mtt": "Training on the set should retrace training on the real data.",
        "paint": "Networks should describe each picture as they do a crowd of real ones. For photos and large sets.",
    },
    "selectors": {
        "random": "Any images of each class.",
        "herding": "Images whose mean comes closest to their class's.",
        "kcenter": "Images that lie far apart.",
        "kmeans": "The image nearest to each k-means centre.",
        "ntk-coreset": "A weighted sample, by how much each image matters to a kernel density.",
        "lightweight-coreset": "A weighted sample that favours images far from the mean.",
        "grow": "In rounds, the images that a student on the picks gets wrong and a teacher finds learnable.",
    },
    "forms": {
        "pixels": "Plain images.",
        "tiles": "Several smaller images in the space of each one.",
        "haba": "Small bases, each sent through a few shared decoders.",
        "basis": "Mixtures of smooth images that all classes share.",
    },
    "protocols": {
        "plain": "An ordinary training loop on 8-bit files, with crops and cross-entropy.",
        "pretrained": "Logistic regression on a frozen pretrained model's features.",
        "finetune": "Training all of a pretrained model. It scores sets, which are made for pretrained.",
        "quick": "A narrow network on whitened images and learned labels, as fit() trains it.",
        "frepo": "The training in FRePo's paper.",
        "krr": "That network's features with a kernel ridge head.",
        "dc": "The training in the DC, DSA, DM and MTT papers.",
        "rfad": "The training in RFAD's paper.",
    },
    "inits": {
        "centres": "Means of many real images, with noise for texture. Any selector is an init too.",
        "noise": "Random pixels.",
    },
    "samplers": {
        "uniform": "Every real image is equally likely.",
        "loss": "Images with a high loss are drawn more often, and weigh less.",
    },
}


@public
def choices(
    kind: str | None = None, *, method: str | type[Method] = "frepo", form: str = "pixels"
) -> dict[str, list[Choice]]:
    """List the methods, selectors, forms, protocols, inits, samplers and settings, with their help.

    Args:
        kind: One of those, in the plural. By default all but the settings.
        method: Whose settings to list. Their defaults are those for ten colour classes of 32 px under its protocol.
        form: Whose settings to list after them.
    """
    if kind is not None and not choose("kind", kind, {**_HELP, "settings": {}}):
        return {"settings": _settings(method, form)}
    wanted = [kind] if kind else _HELP
    return {each: [{"name": name, "help": text} for name, text in _HELP[each].items()] for each in wanted}


def _settings(method: str | type[Method], form: str) -> list[Choice]:
    maker, hardware = maker_for(method), Hardware(torch.device("cpu"), True)
    protocol = named(maker.authors_protocol("fast") or "plain", Sizes(3, 10, 10))
    task = Task((3, 32, 32), (5000,) * 10, 10, hardware, protocol, start_images=100)
    maker.check(choices := Choices(form=form), protocol.name)
    own, of_form = maker.defaults(task, choices), FORMS[form].preset("fast", task)
    return _described(own) + (_described(of_form) if isinstance(own, MethodSettings) else [])


def _described(settings: Settings) -> list[Choice]:
    described = []
    for spec in fields(settings):
        choice: Choice = {
            "name": spec.name,
            "help": spec.metadata.get("help", ""),
            "default": getattr(settings, spec.name),
        }
        if values := spec.metadata.get("choices"):
            choice["values"] = list(values)
        described.append(choice)
    return described
