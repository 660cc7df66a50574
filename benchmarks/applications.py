"""Continual learning and the audit."""

from argparse import Namespace
from itertools import chain
from pathlib import Path

import numpy as np
from torch import Tensor

import boildown
from benchmarks.harness import command, percent, publish, yard
from boildown.apps.audit import attack_network, trained_on
from boildown.apps.candidates import matched
from boildown.apps.continual import class_stages, only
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
    """CIFAR-100 in five stages at the paper's ipc of 20, for one class order: the score after the last."""
    data, stages, rows = boildown.read(options.cifar100), class_stages(100, 5, 0), []
    first, everything = only(data, stages[0]), only(data, list(chain.from_iterable(stages)))
    for method, length in (("frepo", {"time": 12 * yard()}), ("random", {})):
        memory, choices = None, {"ipc": 20, "method": method, "protocol": "quick", "growing": True, "check": False}
        for classes in stages:
            memory = boildown.distill(only(data, classes), memory=memory, **choices, **length)
        scorer = Scorer.of(first, memory.protocol, Hardware.detect(), 0, {}).on(everything)
        trainings = memory.protocol, memory.protocol.changed(epochs=150)
        rows.append((method, *(percent(scorer.score_set(memory, training, 1)) for training in trainings)))
    publish("hundred", ("Memory", "`quick`, which is 25 epochs", "`--epochs 150`"), rows)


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
