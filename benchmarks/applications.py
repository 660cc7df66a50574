"""Continual learning and the audit."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import numpy as np

import boildown
from benchmarks.harness import command, publish, yard
from boildown.apps.audit import Audit
from boildown.core.hardware import Hardware
from boildown.evaluation.protocols import protocol_for
from boildown.evaluation.scoring import Scorer

_ATTACKS = ("threshold", "logistic", "mlp", "forest", "neighbours")


def _accuracy(score: dict) -> str:
    return f"{100 * score['accuracy']:.1f}" + (f" ± {100 * score['std']:.1f}" if score["std"] else "")


def continual(options: Namespace, scratch: Path) -> None:
    """Split Fashion-MNIST and CIFAR-10: five stages at ipc 2, with and without the memory in the kernel."""
    rows = []
    for name, data in (("Fashion-MNIST", options.fashion), ("CIFAR-10", options.cifar)):
        joint, apart = (
            command("continual", data, "--ipc", 2, "--orders", 2, "--set", f"joint={flag}")["stages"][-1]
            for flag in (True, False)
        )
        rows.append((name, *map(_accuracy, (joint, apart, joint["random"], joint["herding"]))))
    publish("continual", ("Data", "FRePo", "FRePo, `joint=false`", "Random", "Herding"), rows)


def hundred(options: Namespace, scratch: Path) -> None:
    """CIFAR-100 in five stages at the paper's ipc of 20, for one class order."""
    run = command("continual", options.cifar100, "--orders", 1, "--time", 20 * yard())
    rows = [(s["classes"], *map(_accuracy, (s, s["random"], s["herding"]))) for s in run["stages"]]
    publish("hundred", (f"Classes ({run['wall'] / 60:.0f} minutes in all)", "FRePo", "Random", "Herding"), rows)


def _ten_thousand(source: str, path: Path) -> Path:
    """The first 10,000 training images as members, with the whole test split."""
    data = boildown.read(source)
    train, test = data.train.part, data.test.part
    arrays = {"x_train": train.pixels[:10_000, 0], "y_train": train.labels[:10_000]}
    np.savez(path, **arrays, x_test=test.pixels[:, 0], y_test=test.labels)
    return path


def membership(options: Namespace, scratch: Path) -> None:
    """The paper's table: 10,000 members to 500 images, under the quick protocol."""
    rows = []
    for name, source in (("MNIST", options.mnist), ("Fashion-MNIST", options.fashion)):
        data = boildown.read(_ten_thousand(source, scratch / f"{name}.npz"))
        subset = boildown.distill(data, ipc=50, method="random", check=False)
        protocol = protocol_for("quick", subset)
        auditor = Audit(Scorer.of(data, protocol, Hardware.detect(), 0, {}), protocol, len(subset))
        longer = replace(protocol, recipe=replace(protocol.recipe, steps=2000, augment="none"))
        results = {
            "all real": auditor.attack(auditor.trained_on(data.train, longer, ""), auditor.members, auditor.others)
        }
        results["subset"] = auditor.of_set(subset)[0]
        for method in ("dsa", "dm", "frepo"):
            small = boildown.distill(data, ipc=50, method=method, time=8 * yard(), check=False)
            results[method] = auditor.of_set(small)[0]
        for trained_on, found in results.items():
            aucs = (f"{found['attacks'][attack]['auc']:.2f}" for attack in _ATTACKS)
            rows.append((name, trained_on, f"{100 * found['accuracy']:.1f}", *aucs, found.get("near_copies", "")))
    publish(
        "membership", ("Data", "Trained on", "Accuracy", *(f"`{attack}`" for attack in _ATTACKS), "Near-copies"), rows
    )


def audit(options: Namespace, scratch: Path) -> None:
    """The default audit of a set made with default settings from 10,000 Fashion-MNIST members."""
    data, path = _ten_thousand(options.fashion, scratch / "members.npz"), scratch / "set.safetensors"
    command("distill", data, "-o", path, "--no-check")
    run = command("audit", path, data)
    rows = [
        (name, f"{max(a['auc'] for a in found['attacks'].values()):.3f}", found.get("near_copies", ""))
        for name, found in {"the set": run, **{f"control: {k}": v for k, v in run["controls"].items()}}.items()
    ]
    publish("audit", (f"One audit, in {run['wall'] / yard():.0f} yards", "Best AUC", "Near-copies"), rows)


BENCHMARKS = {"continual": continual, "hundred": hundred, "membership": membership, "audit": audit}
