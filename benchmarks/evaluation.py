"""The evaluator: is it right?"""

from argparse import Namespace
from pathlib import Path

import boildown
from benchmarks.harness import percent, publish
from boildown.core.hardware import Hardware
from boildown.evaluation.protocols import protocol_for
from boildown.evaluation.scoring import Scorer


def ruler(options: Namespace, scratch: Path) -> None:
    """Random subsets under the dc protocol, beside the published figures."""
    rows = []
    for name, source, ipc, runs, early, published in (
        ("Fashion-MNIST", options.fashion, 1, 12, False, ""),
        ("Fashion-MNIST", options.fashion, 1, 12, True, "51.4 ± 3.8"),
        ("CIFAR-10", options.cifar, 10, 2, False, "31.0 ± 0.5"),
    ):
        data = boildown.read(source)
        small = boildown.distill(data, ipc=ipc, method="random", check=False)
        protocol = protocol_for("dc", small)
        if early:
            protocol = protocol.changed(epochs=300, augment="none")
        score = Scorer.of(data, protocol, Hardware.detect(), 0, {}).score_random(small, protocol, runs)
        rows.append((name, ipc, "300 epochs, no augmentation" if early else "`dc`", runs, percent(score), published))
    publish("ruler", ("Data", "ipc", "Training", "Subsets", "Here", "Published"), rows)


BENCHMARKS = {"ruler": ruler}
