"""Attack a set, references that never saw its members, and controls whose answer is known.

A test split often differs a little from the training split, and an attack then succeeds on any set. The references
are made from training images that were set aside, so what an attack achieves on them is no leak.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boildown.apps.attacks import attack_outputs, without_convergence_warnings
from boildown.apps.candidates import Candidates, matched, shuffled
from boildown.apps.lookalikes import Lookalikes
from boildown.core.findings import caught
from boildown.core.progress import announce
from boildown.core.protocol import Protocol
from boildown.core.randomness import stream
from boildown.core.task import Batch, centred_targets
from boildown.data.dataset import Split
from boildown.engine.starts import blends, starting_rows
from boildown.evaluation.scoring import Scorer
from boildown.forms import FORMS
from boildown.ops.ridge import half_squared_errors
from boildown.ops.roc import judged, roc_summary
from boildown.sets.distilled import DistilledSet

Victim = Callable[[Tensor], Tensor]
Attacks = dict[str, dict[str, Any]]
_MEMORISED = 500  # Members in the control that trains on real data.
_MOST_LEARNED = 2000  # Real images that a reference's network trains on.
_ENOUGH_UPDATES = 200  # For full batches of real images to be memorised, or to teach more than a tiny set does.
# Real images from each split that show what is innocent. To find a lone copy takes 100 for each of the set's images.
_LEAST_INNOCENT, _INNOCENT_FOR_EACH, _MOST_INNOCENT = 1000, 100, 5000
_MOST_PAIRS = 100


@torch.no_grad()
def outputs_of(victim: Victim, scorer: Scorer, split: Split) -> Tensor:
    return torch.cat([victim(x).cpu() for x in scorer.inputs(split)]).nan_to_num(0, 0, 0).clamp(-1e9, 1e9)


def attack_network(
    victim: Victim, scorer: Scorer, protocol: Protocol, members: Split, others: Split, learn: bool = True
) -> dict[str, Any]:
    """Attackers may `learn` only if the two kinds are matched by class."""
    outputs = torch.cat([outputs_of(victim, scorer, split) for split in (members, others)])
    labels = torch.cat([members.labels, others.labels])
    if protocol.recipe.loss == "mse":
        losses = half_squared_errors(outputs, centred_targets(labels, len(members.classes)))
    else:
        losses = torch.nn.functional.cross_entropy(outputs.double(), labels, reduction="none")
    member = np.arange(len(labels)) < len(members)
    return {
        "members": len(members),
        "non_members": len(others),
        "accuracy": float((outputs.argmax(1) == labels)[len(members) :].float().mean()),
        "attacks": attack_outputs(outputs.numpy(), losses.numpy(), member, scorer.seed, learn),
    }


def trained_on(split: Split, scorer: Scorer, protocol: Protocol, note: str) -> Victim:
    return scorer.train(scorer.real(split, torch.arange(len(split))), len(split), protocol, 0, note)


@dataclass(frozen=True)
class Release:
    """What an attacker is given: images, and a network."""

    images: Tensor
    labels: Tensor
    victim: Victim


class Audit:
    """The training split gives the members, and the test split the non-members."""

    def __init__(self, small: DistilledSet, scorer: Scorer, protocol: Protocol) -> None:
        self.small, self.scorer, self.protocol, train = small, scorer, protocol, scorer.data.train
        self.candidates = Candidates.of(
            scorer.data, small.origin, starting_rows(small, train), self._stream("candidates")
        )
        self.search = Lookalikes(train, partial(FORMS[small.form].as_stored, small.codes))
        self.search_rest = replace(self.search, members=self.candidates.rest)
        self.control_rng = self._stream("controls")
        self.memorised = matched(self.candidates.members, self.candidates.others, _MEMORISED, self.control_rng)
        references = [self._real_reference, self._blended_reference] if len(self.candidates.aside) else []
        jobs: list[Callable[[], Any]] = [self._innocent_ratios, self._memorising, self._own_release, *references]
        self.innocent, memorising, self.release, *self.references = scorer.at_once(jobs, "Training and comparing")
        jobs = [partial(self._attack, release) for release in (self.release, *self.references)]
        jobs.append(partial(attack_network, memorising, scorer, protocol, *self.memorised))
        with without_convergence_warnings():  # Threads share the filters, so they are set before any starts.
            self.on_set, *on_references, self.on_memorising = scorer.at_once(jobs, "Attacking")
        self.baselines: list[Attacks] = [found["attacks"] for found in on_references]

    def of_set(self) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """The findings, and the set's most suspect images beside their nearest members."""
        small, starts, found = self.small, self.candidates.starts, dict(self.on_set)
        copies, ratios, nearest = self.search.copies(small.images, small.labels, self.innocent)
        found |= {
            "attacks": judged(found["attacks"], self.baselines),
            "near_copies": int(copies.sum()),
            "examples": len(small),
            "starting_points": None,
            "training_images": len(self.scorer.data.train),
            "own_members": self.candidates.own,
        }
        if len(starts):
            own, *others = (self._attack(release, starts)["attacks"] for release in (self.release, *self.references))
            found["starting_points"] = {"members": len(starts), "attacks": judged(own, others)}
        pairs = [
            {"image": small.images[i], "nearest": nearest[i], "ratio": float(ratios[i]), "copy": bool(copies[i])}
            | {"name": small.classes[small.labels[i]]}
            for i in (ratios - copies.float()).argsort(stable=True)[:_MOST_PAIRS]
        ]
        return found, pairs

    def controls(self) -> dict[str, dict[str, Any]]:
        """Two that must be caught, and one that must not: the first reference, judged by the other."""
        candidates, rng, full = self.candidates, self.control_rng, self.on_memorising
        rows = shuffled(torch.arange(len(candidates.rest)), rng)[: min(len(self.small), _MEMORISED)]
        subset = self.search.view(candidates.rest.images(rows)), candidates.rest.labels[rows]
        controls = {
            "full_data": full | {"attacks": judged(full["attacks"], self.baselines)},
            "subset": self._copies_among(self.search, *subset, {"nearest_image": self._by_image(*subset)}),
        }
        if self.references:
            real, attacks = self.references[0], self.baselines[0]
            controls["unrelated"] = self._copies_among(self.search_rest, real.images, real.labels, attacks, 1)
        return {name: found | {"caught": caught(found)} for name, found in controls.items()}

    def _stream(self, purpose: str) -> torch.Generator:
        return stream(self.scorer.seed, "audit", purpose)

    def _innocent_ratios(self) -> Tensor:
        announce("Comparing images", None)
        most = min(_MOST_INNOCENT, max(_LEAST_INNOCENT, _INNOCENT_FOR_EACH * len(self.small)))
        innocents = (self.search, self.candidates.others), (self.search_rest, self.candidates.aside)
        return torch.cat([search.innocent_ratios(split.subset(split.spread(most))) for search, split in innocents])

    def _memorising(self) -> Victim:
        members = self.memorised[0]
        protocol = replace(self.protocol.changed(augment="none"), ridge_head=False)
        if protocol.name == "plain":  # The others take their whole schedule to fit their examples.
            protocol = protocol.shortened(_ENOUGH_UPDATES, len(members))
        return trained_on(members, self.scorer, protocol, "its members")

    def _own_release(self) -> Release:
        return Release(
            self.small.images, self.small.labels, self.scorer.train_on_set(self.small, self.protocol, "the set")
        )

    def _counts(self) -> list[int]:
        return self.small.labels.bincount(minlength=len(self.small.classes)).clamp(min=1).tolist()

    def _real_reference(self) -> Release:
        """Its network is shown at least as many images as the set's."""
        aside, recipe, size = self.candidates.aside, self.protocol.recipe, len(self.small)
        rows = torch.cat([own[:count] for own, count in zip(aside.members, self._counts(), strict=True)])
        learned, updates = aside.subset(torch.arange(min(len(aside), _MOST_LEARNED))), recipe.updates(size)
        updates = min(updates, max(_ENOUGH_UPDATES, math.ceil(updates * size / recipe.batch)))
        victim = trained_on(learned, self.scorer, self.protocol.shortened(updates, len(learned)), "a reference")
        return Release(self.search.view(aside.images(rows)), aside.labels[rows], victim)

    def _blended_reference(self) -> Release:
        """A set lies somewhere between real images and blends of them."""
        aside, small, scorer, view = self.candidates.aside, self.small, self.scorer, self.search.view
        counts = self._counts()
        images, labels = blends(aside, counts, self._stream("blends"))
        images, device = view(images), scorer.hardware.device
        inputs = scorer.preparation(self.protocol.as_kept(images, small.pixel_range).to(device))
        batch = Batch.of(inputs, labels.to(device), centred_targets(labels.to(device), len(counts)))
        return Release(images, labels, scorer.train(batch.__getitem__, len(images), self.protocol, 0, "blends"))

    def _attack(self, release: Release, members: Split | None = None) -> dict[str, Any]:
        kinds = members or self.candidates.members, self.candidates.others
        found = attack_network(release.victim, self.scorer, self.protocol, *kinds, learn=members is None)
        found["attacks"]["nearest_image"] = self._by_image(release.images, release.labels, members)
        return found

    def _by_image(self, images: Tensor, labels: Tensor, members: Split | None = None) -> dict[str, Any]:
        kinds = members or self.candidates.members, self.candidates.others
        return roc_summary(*(self.search.closeness(split, images, labels).numpy() for split in kinds))

    def _copies_among(
        self, search: Lookalikes, images: Tensor, labels: Tensor, attacks: Attacks, first_baseline: int = 0
    ) -> dict[str, Any]:
        copies, attacks = (
            search.copies(images, labels, self.innocent)[0],
            judged(attacks, self.baselines[first_baseline:]),
        )
        return {"near_copies": int(copies.sum()), "examples": len(images), "attacks": attacks}
