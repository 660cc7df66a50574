"""Work that `test_ranks` does alone, and under torchrun."""

import json
import os
import signal
import sys
from functools import partial
from pathlib import Path

from samples import patterns

import boildown


def made(output, counts=(30, 20, 25), steps=4, **options):
    settings = {"precision": "float32", **options.pop("set", {})} | ({} if "network" in options else {"width": 4})
    options = options if "bytes" in options else {"ipc": 3} | options
    return boildown.distill(patterns(counts), output, steps=steps, check=False, set=settings, device="cpu", **options)


def with_memory(output, steps=4):
    images, labels = patterns([20, 20], seed=1)
    return made(
        output, steps=steps, memory=boildown.distill((images, labels + 7), ipc=2, method="herding", check=False)
    )


def tiny_model():
    return Path(os.environ["BOILDOWN_CACHE"], "tiny")


def painted(output, steps=4):
    """The batches have three pictures and two, so a rank is sometimes idle."""
    network = f"hf:{tiny_model()}"
    return made(output, steps=steps, network=network, set={"max_examples": 3}, ipc=1, counts=(12,) * 5)


CASES = {
    "pretrained": painted,
    "frepo": made,
    "quick": partial(made, protocol="quick"),
    "bytes": partial(made, protocol="quick", bytes=4000),
    "paper": partial(made, preset="paper", set={"pool_size": 1, "ridge": 1e-3}),
    "boost": partial(made, boost=True, form="haba", set={"adversary_width": 16}),
    "few-real": partial(made, form="basis", set={"real_batch": 2, "bits": 32}),  # Rounding magnifies its noise.
    "memory": with_memory,
    "kip": partial(made, method="kip", form="tiles"),
    "rfad": partial(made, method="rfad"),
    "dc": partial(made, method="dc", counts=(20, 20), set={"inner": 1}),
    "dsa": partial(made, method="dsa", sampler="loss", set={"inner": 1}),
    "dm": partial(made, method="dm"),
    "dm-groups": partial(made, method="dm", counts=(10,) * 31, set={"real_batch": 4}),
    "mtt": partial(
        made,
        method="mtt",
        set={"experts": 4, "steps_per_expert": 1, "interval": 2, "unroll": 3, "max_start": 2, "span": 1},
    ),
}


def results(folder):
    for name, case in CASES.items():
        case(folder / f"{name}.safetensors")
    data, found = patterns((30, 20, 25)), {}
    (score,) = boildown.evaluate(folder / "dm.safetensors", data, network="mlp", runs=4, baseline=False)["results"]
    table = boildown.compare(
        data, folder / "comparison", method=["dm", "random"], ipc=1, steps=1, runs=1, protocol="quick"
    )
    try:
        made(folder / "frepo.safetensors")
    except boildown.InputError as error:
        found["error"] = str(error)
    return found | {"accuracies": score["accuracies"], "compared": sorted(row["method"] for row in table["results"])}


def stop_the_last_rank(report):
    if os.environ["RANK"] == "2" and report.point and report.point[0] == 2:
        os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    with boildown.together():
        outcome = results(folder := Path(sys.argv[1]))
        try:
            with boildown.watch(stop_the_last_rank):
                made(folder / "stopped.safetensors")
        except KeyboardInterrupt:
            outcome["stopped"] = True
    (folder / f"rank{os.environ['RANK']}.json").write_text(json.dumps(outcome))
