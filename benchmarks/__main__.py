import argparse
import tempfile
from pathlib import Path

from benchmarks import (
    applications,
    audits,
    curve,
    device,
    evaluation,
    folding,
    forms,
    lookalikes,
    methods,
    ordinary,
    photos,
    private,
    pruning,
    race,
    reading,
    scale,
    selection,
    step,
    training,
    verdicts,
)

BENCHMARKS = ordinary.BENCHMARKS | verdicts.BENCHMARKS | reading.BENCHMARKS | methods.BENCHMARKS | selection.BENCHMARKS
BENCHMARKS |= forms.BENCHMARKS | evaluation.BENCHMARKS | applications.BENCHMARKS | scale.BENCHMARKS
BENCHMARKS |= step.BENCHMARKS | race.BENCHMARKS | lookalikes.BENCHMARKS | audits.BENCHMARKS | photos.BENCHMARKS
BENCHMARKS |= private.BENCHMARKS | device.BENCHMARKS | pruning.BENCHMARKS | training.BENCHMARKS
BENCHMARKS |= folding.BENCHMARKS | curve.BENCHMARKS

parser = argparse.ArgumentParser(
    prog="python -m benchmarks",
    description="Measure boildown beside plain baselines, and write the tables into docs/.",
    epilog="\n".join(f"{name:12} {run.__doc__}" for name, run in BENCHMARKS.items()),
    formatter_class=argparse.RawDescriptionHelpFormatter,
)
parser.add_argument("names", nargs="+", choices=BENCHMARKS, metavar="NAME")
parser.add_argument("--fashion", default="fashion-mnist", help="Fashion-MNIST, as a name or a path.")
parser.add_argument("--cifar", default="cifar10", help="CIFAR-10, as a name or a path.")
parser.add_argument("--mnist", default="mnist", help="MNIST, as a name or a path.")
parser.add_argument("--cifar100", default="cifar100", help="CIFAR-100, as a name or a path.")
parser.add_argument("--photos", default="imagenette", help="Class folders of JPEG photos.")
parser.add_argument("--flowers", help="For photos and tuning: the TensorFlow flowers at full size, as class folders.")
parser.add_argument("--caltech", help="For photos: Caltech-101, as class folders.")
parser.add_argument("--xrays", help="For lookalikes, audits and planted: chest X-rays, such as pneumoniamnist.npz.")
parser.add_argument("--keep", help="For curve, folding, merging, ordinary, photos and tuning: a folder for the sets.")
parser.add_argument("--device", default="cpu", help="For device, step, race and records: cpu or cuda.")
options = parser.parse_args()
for name in options.names:
    with tempfile.TemporaryDirectory() as scratch:
        BENCHMARKS[name](options, Path(scratch))
