"""Attack a set, references that never saw its members, and controls whose answer is known.

A test split often differs a little from the training split, and an attack then succeeds on any set. The references
are made from training images that were set aside, so what an attack achieves on them is no leak.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boildown.apps.attacks import attack_outputs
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
_MOST_INNOCENT = 5000  # From each split.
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
        self.release = Release(small.images, small.labels, scorer.train_on_set(small, protocol, "the set"))
        self.search = Lookalikes(train, partial(FORMS[small.form].as_stored, small.codes))
        self.search_rest = replace(self.search, members=self.candidates.rest)
        announce("Comparing images", None)
        innocents = (self.search, self.candidates.others), (self.search_rest, self.candidates.aside)
        self.innocent = torch.cat(
            [search.innocent_ratios(split.subset(split.spread(_MOST_INNOCENT))) for search, split in innocents]
        )

    def of_set(self) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """The findings, and the set's most suspect images beside their nearest members."""
        small, starts, found = self.small, self.candidates.starts, self._attack(self.release)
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
        candidates, rng = self.candidates, self._stream("controls")
        learned, others = matched(candidates.members, candidates.others, _MEMORISED, rng)
        memorising = replace(self.protocol.changed(augment="none"), ridge_head=False)
        victim = trained_on(learned, self.scorer, memorising, "its members")
        full = attack_network(victim, self.scorer, self.protocol, learned, others)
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

    @cached_property
    def baselines(self) -> list[Attacks]:
        return [self._attack(reference)["attacks"] for reference in self.references]

    @cached_property
    def references(self) -> Sequence[Release]:
        """Real images and blends of them, as a set lies somewhere between the two."""
        aside, small, scorer, view = self.candidates.aside, self.small, self.scorer, self.search.view
        if not len(aside):
            return ()
        counts = small.labels.bincount(minlength=len(small.classes)).clamp(min=1).tolist()
        rows = torch.cat([own[:count] for own, count in zip(aside.members, counts, strict=True)])
        learned = aside.subset(torch.arange(min(len(aside), _MOST_LEARNED)))
        as_long = self.protocol.shortened(self.protocol.recipe.updates(len(small)), len(learned))
        real = Release(
            view(aside.images(rows)), aside.labels[rows], trained_on(learned, scorer, as_long, "a reference")
        )
        images, labels = blends(aside, counts, self._stream("blends"))
        images, device = view(images), scorer.hardware.device
        inputs = scorer.preparation(self.protocol.as_kept(images, small.pixel_range).to(device))
        batch = Batch.of(inputs, labels.to(device), centred_targets(labels.to(device), len(counts)))
        return real, Release(images, labels, scorer.train(batch.__getitem__, len(images), self.protocol, 0, "blends"))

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
