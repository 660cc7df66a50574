"""The laws that every method must keep. The built-in methods pass the same checks as yours."""

import copy
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from boildown.api.distilling import distill
from boildown.api.planning import Request
from boildown.api.reading import load, read
from boildown.core.contracts import Method
from boildown.core.randomness import stream
from boildown.core.task import Shape
from boildown.engine.checkpoint import Checkpoint
from boildown.engine.loop import Distiller


def check_method(
    method: type[Method],
    settings: Mapping[str, Any] | None = None,
    *,
    form: str = "pixels",
    preset: str = "fast",
    protocol: str | None = None,
    shape: Shape = (3, 8, 12),
    ipc: int = 2,
) -> None:
    """Run `method` for a few steps on generated data, and raise AssertionError if it breaks a law."""
    labels = torch.arange(3).repeat(20)
    rng = stream(0, "contract")
    data = read(((torch.rand(3, *shape, generator=rng)[labels] + torch.rand(60, *shape, generator=rng)) / 2, labels))
    options: dict[str, Any] = {"form": form, "preset": preset, "protocol": protocol, "device": "cpu"}
    overrides = dict(settings or {})
    if "width" not in Request.of(ipc, method, overrides, **options).plan(data).settings.unused():
        overrides.setdefault("width", 8)

    def fresh() -> Distiller:
        plan = Request.of(ipc, method, overrides, **options).plan(data)
        run = plan.maker.start(plan, data, None)
        run.prepare(None)
        assert isinstance(run.stepper, Distiller)
        return run.stepper

    with tempfile.TemporaryDirectory() as folder:
        _check_loss_is_pure(fresh())
        _check_resume(fresh(), fresh(), Checkpoint(Path(folder, "resume"), {}))
        path = Path(folder, "set.safetensors")
        small = distill(data, path, ipc=ipc, steps=2, method=method, set=overrides, check=False, **options)
        _require(_same(load(path).images, small.images), "a saved set must load to the same images")
        _require(small.stored_values <= ipc * 3 * small.images[0].numel(), "the set must keep to its budget")


def _check_loss_is_pure(distiller: Distiller) -> None:
    method, group = distiller.method, distiller.method.groups[0]
    real, _ = distiller.real.draw(group, stream(0, "real"))
    own = distiller.synthetic()[group.classes.start * distiller.per_class : group.classes.stop * distiller.per_class]
    before = copy.deepcopy(method.state_dict())
    first, second = (method.loss(own, real, stream(0, "loss")) for _ in range(2))
    _require(_same(before, method.state_dict()), "loss must change no state; do that in advance")
    _require(_same(first.value, second.value), "loss must draw random numbers only from its rng")
    (gradient,) = torch.autograd.grad(first.value, own.x, materialize_grads=True)
    _require(
        bool(gradient.isfinite().all() and gradient.any()), "loss must give the images a finite, non-zero gradient"
    )
    if method.gives_scores:
        _require(
            first.scores is not None and first.scores.shape == (len(real),),
            "there must be a score for each real example",
        )


def _check_resume(unbroken: Distiller, resumed: Distiller, checkpoint: Checkpoint) -> None:
    for step in range(4):
        if step == 2:
            checkpoint.save(unbroken, 0.5)
        unbroken.step(step / 4)
    checkpoint.restore(resumed)
    for step in (2, 3):
        resumed.step(step / 4)
    _require(
        _same(unbroken.state_dict(), resumed.state_dict()), "all state must be in parameters, buffers or extra state"
    )


def _same(left: Any, right: Any) -> bool:
    try:
        torch.testing.assert_close(left, right, rtol=0, atol=0, equal_nan=True)
    except AssertionError:
        return False
    return True


def _require(holds: bool, law: str) -> None:
    if not holds:
        raise AssertionError(f"Broken law: {law}.")
