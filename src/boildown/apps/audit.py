"""Attack a set, and attack controls whose answer is known, to show what the attacks can and cannot see."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from boildown.apps.attacks import LEAST_EXAMPLES, attack_outputs
from boildown.apps.lookalikes import Lookalikes, near_copies
from boildown.core.errors import InputError
from boildown.core.progress import announce
from boildown.core.protocol import Protocol
from boildown.core.randomness import stream
from boildown.core.task import Batch, centred_targets
from boildown.data.dataset import Split
from boildown.engine.starts import starting_rows
from boildown.evaluation.scoring import Scorer
from boildown.forms import FORMS
from boildown.ops.ridge import half_squared_errors
from boildown.ops.roc import roc_summary
from boildown.sets.distilled import DistilledSet

Victim = Callable[[Tensor], Tensor]
_MOST_CANDIDATES = 10_000  # Of each kind.
_MEMORISED = 500  # Members in the control that trains on real data.
_MOST_PAIRS = 100


def _shuffled(rows: Tensor, rng: Generator) -> Tensor:
    return rows[torch.randperm(len(rows), generator=rng)]


def _matched(members: Split, others: Split, most: int, rng: Generator) -> tuple[Split, Split]:
    """Equally many of each kind in every class, so that an image's class says nothing of its membership."""
    counts = [min(len(left), len(right)) for left, right in zip(members.members, others.members, strict=True)]
    counts = [-(-count * min(most, sum(counts)) // max(1, sum(counts))) for count in counts]
    left, right = (
        split.subset(torch.cat([_shuffled(rows, rng)[:n] for rows, n in zip(split.members, counts, strict=True)]))
        for split in (members, others)
    )
    return left, right


@torch.no_grad()
def outputs_of(victim: Victim, scorer: Scorer, split: Split) -> Tensor:
    return torch.cat([victim(x).cpu() for x in scorer.inputs(split)]).nan_to_num(0, 0, 0).clamp(-1e9, 1e9)


@dataclass
class Audit:
    """The training split gives the members, and the test split the non-members."""

    scorer: Scorer
    protocol: Protocol
    examples: int  # In the set, and so in the controls.

    def __post_init__(self) -> None:
        data, rng = self.scorer.data, stream(self.scorer.seed, "audit")
        unseen = np.flatnonzero(~np.isin(data.test.part.hashes, data.train.part.hashes))
        outsiders = _shuffled(torch.from_numpy(unseen), rng)
        set_aside = min(self.examples, len(outsiders) // 4)
        self.unrelated, others = data.test.subset(outsiders[:set_aside]), data.test.subset(outsiders[set_aside:])
        self.members, self.others = _matched(data.train, others, _MOST_CANDIDATES, rng)
        if len(self.others) < LEAST_EXAMPLES:
            raise InputError(
                f"An audit needs about {4 * LEAST_EXAMPLES // 3} test images that are not training images, and there "
                f"are {len(outsiders)}. Pass more with --test DATA."
            )

    def of_set(self, small: DistilledSet) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """The findings, and the set's most suspect images beside their nearest members."""
        train = self.scorer.data.train
        search = Lookalikes(train, partial(FORMS[small.form].as_stored, small.codes))
        announce("Comparing images", None)
        innocent = search.innocent_ratios(self.others) if FORMS[small.form].compact else self._innocent
        ratios, nearest = search.nearest(small.images, small.labels)
        copies = near_copies(ratios, innocent)
        victim = self.scorer.train_on_set(small, self.protocol, "the set")
        found = self.attack(victim, self.members, self.others)
        found["attacks"]["nearest_image"] = self._by_image(
            search, small.images, small.labels, self.members, self.others
        )
        found |= {"near_copies": int(copies.sum()), "examples": len(small), "starting_points": None}
        if len(rows := starting_rows(small, train)):
            starts, others = train.subset(rows), self.others
            losses = [
                -self._losses(outputs_of(victim, self.scorer, split), split).numpy() for split in (starts, others)
            ]
            attacks = {
                "threshold": roc_summary(*losses),
                "nearest_image": self._by_image(search, small.images, small.labels, starts, others),
            }
            found["starting_points"] = {"members": len(rows), "attacks": attacks}
        pairs = [
            {"image": small.images[i], "nearest": nearest[i], "ratio": float(ratios[i]), "copy": bool(copies[i])}
            | {"name": small.classes[small.labels[i]]}
            for i in ratios.argsort(stable=True)[:_MOST_PAIRS]
        ]
        return found, pairs

    def controls(self) -> dict[str, dict[str, Any]]:
        """Two that must be caught, and one that must not."""
        train, rng = self.scorer.data.train, stream(self.scorer.seed, "controls")
        subset = train.subset(_shuffled(torch.arange(len(train)), rng)[: min(self.examples, _MEMORISED)])
        learned, others = _matched(self.members, self.others, _MEMORISED, rng)
        memorising = replace(self.protocol.changed(augment="none"), ridge_head=False)
        victim = self.trained_on(self.unrelated, self.protocol, "unrelated data")
        queried, released = self.attack(victim, self.members, self.others), self._as_released(self.unrelated)
        controls = {
            "full_data": self.attack(self.trained_on(learned, memorising, "its members"), learned, others),
            "subset": self._as_released(subset),
            "unrelated": queried | released | {"attacks": queried["attacks"] | released["attacks"]},
        }
        return {name: found | {"caught": caught(found)} for name, found in controls.items()}

    @cached_property
    def _plain(self) -> Lookalikes:
        return Lookalikes(self.scorer.data.train, Tensor.detach)

    @cached_property
    def _innocent(self) -> Tensor:
        return self._plain.innocent_ratios(self.others)

    def trained_on(self, split: Split, protocol: Protocol, note: str) -> Victim:
        take: Callable[[Tensor], Batch] = self.scorer.real(split, torch.arange(len(split)))
        return self.scorer.train(take, len(split), protocol, 0, note)

    def _as_released(self, split: Split) -> dict[str, Any]:
        """What the image attack finds if these real images are handed out as a set."""
        images = torch.cat(list(split.chunks()))
        copies = near_copies(self._plain.nearest(images, split.labels)[0], self._innocent)
        attack = self._by_image(self._plain, images, split.labels, self.members, self.others)
        return {"near_copies": int(copies.sum()), "examples": len(split), "attacks": {"nearest_image": attack}}

    @staticmethod
    def _by_image(search: Lookalikes, images: Tensor, labels: Tensor, *kinds: Split) -> dict[str, Any]:
        return roc_summary(*(search.closeness(split, images, labels).numpy() for split in kinds))

    def _losses(self, outputs: Tensor, split: Split) -> Tensor:
        if self.protocol.recipe.loss != "mse":
            return torch.nn.functional.cross_entropy(outputs.double(), split.labels, reduction="none")
        return half_squared_errors(outputs, centred_targets(split.labels, len(split.classes)))

    def attack(self, victim: Victim, members: Split, others: Split) -> dict[str, Any]:
        outputs = [outputs_of(victim, self.scorer, split) for split in (members, others)]
        losses = torch.cat([self._losses(part, split) for part, split in zip(outputs, (members, others), strict=True)])
        member = np.arange(len(losses)) < len(members)
        return {
            "members": len(members),
            "non_members": len(others),
            "accuracy": float((outputs[1].argmax(1) == others.labels).float().mean()),
            "attacks": attack_outputs(torch.cat(outputs).numpy(), losses.numpy(), member, self.scorer.seed),
        }


def caught(found: dict[str, Any]) -> bool:
    return bool(found.get("near_copies")) or any(attack["beats_chance"] for attack in found["attacks"].values())


def conclusion(result: dict[str, Any]) -> str:
    """Say what was found. An audit can show a leak, and never that there is none."""
    controls, findings = result["controls"], []
    if result["near_copies"]:
        findings.append(f"{result['near_copies']:,} of the {result['examples']:,} images are near-copies of members")
    if winners := [name for name, attack in result["attacks"].items() if attack["beats_chance"]]:
        best = max(result["attacks"][name]["auc"] for name in winners)
        names = ", ".join(name.replace("_", " ") for name in winners)
        findings.append(f"members can be told from non-members ({names}; AUC up to {best:.2f})")
    if result["starting_points"] and caught(result["starting_points"]):
        findings.append("the real images that the set started from can be picked out")
    text = f"Found: {'; '.join(findings)}." if findings else "No near-copy was found, and no attack beat chance."
    if findings and controls["unrelated"]["caught"]:
        text += " The attacks also fire on unrelated data, so the two splits differ in ways that are no leak."
    if not (controls["full_data"]["caught"] and controls["subset"]["caught"]):
        text += " The attacks missed a control that leaks, so they are weak on this data."
    return text if findings else text + " A stronger attack may still succeed."
