"""Continual learning and the audit."""

from argparse import Namespace
from pathlib import Path

import numpy as np
from torch import Tensor

import boildown
from benchmarks.harness import command, publish, yard
from boildown.apps.audit import attack_network, trained_on
from boildown.apps.candidates import matched
from boildown.apps.lookalikes import Lookalikes
from boildown.core.hardware import Hardware
from boildown.core.randomness import stream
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
            command("continual", data, "--ipc", 2, "--orders", 2, "--protocol", "quick", "--set", f"joint={flag}")[
                "stages"
            ][-1]
            for flag in (True, False)
        )
        rows.append((name, *map(_accuracy, (joint, apart, joint["random"], joint["herding"]))))
    publish("continual", ("Data", "FRePo", "FRePo, `joint=false`", "Random", "Herding"), rows)


def hundred(options: Namespace, scratch: Path) -> None:
    """CIFAR-100 in five stages at the paper's ipc of 20, for one class order."""
    run = command("continual", options.cifar100, "--orders", 1, "--protocol", "quick", "--time", 20 * yard())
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
        options_of = {"ipc": 50, "protocol": "quick", "check": False}
        sets = {"subset": boildown.distill(data, method="random", **options_of)}
        for method in ("dsa", "dm", "frepo"):
            sets[method] = boildown.distill(data, method=method, time=8 * yard(), **options_of)
        protocol = protocol_for("quick", sets["subset"])
        scorer = Scorer.of(data, protocol, Hardware.detect(), 0, {})
        victims = {"all real": trained_on(data.train, scorer, protocol.changed(steps=2000, augment="none"), "")}
        victims |= {method: scorer.train_on_set(small, protocol, "") for method, small in sets.items()}
        kinds, search = (
            matched(data.train, data.test, 10_000, stream(0, "audit")),
            Lookalikes(data.train, Tensor.detach),
        )
        innocent = search.innocent_ratios(data.test)
        copies = {method: int(search.copies(s.images, s.labels, innocent)[0].sum()) for method, s in sets.items()}
        for method, victim in victims.items():
            found = attack_network(victim, scorer, protocol, *kinds)
            aucs = (f"{found['attacks'][attack]['auc']:.2f}" for attack in _ATTACKS)
            rows.append((name, method, f"{100 * found['accuracy']:.1f}", *aucs, copies.get(method, "")))
    publish(
        "membership", ("Data", "Trained on", "Accuracy", *(f"`{attack}`" for attack in _ATTACKS), "Near-copies"), rows
    )


BENCHMARKS = {"continual": continual, "hundred": hundred, "membership": membership}
