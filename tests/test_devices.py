"""What a GPU needs. The meta device holds no values, so a step that runs there never reads one back."""

from dataclasses import replace

import pytest
import torch
from learning import BAR, fitted_accuracy, from_noise
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from boildown.api.planning import Request
from boildown.core.hardware import Hardware
from boildown.methods import METHODS

CASES = [(method, "pixels") for method in METHODS] + [("frepo", form) for form in ("tiles", "haba", "basis")]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class NoBlockingCopies(TorchDispatchMode):
    """A plain copy to the device, or an index that is on the host, makes the host wait too."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs := kwargs or {}))
        from_host = any(torch.is_tensor(x) and x.is_cpu and x.ndim for x in tree_leaves((args, kwargs)))
        to_device = any(torch.is_tensor(x) and x.is_meta for x in tree_leaves(result))
        non_blocking = args[2:] == (True,) if operation is torch.ops.aten.copy_.default else kwargs.get("non_blocking")
        assert not (from_host and to_device) or non_blocking, operation
        return result


def ready(toy, method, form, hardware):
    settings = {"width": 4} | {"mtt": {"unroll": 2, "experts": 1}, "frepo": {"lifetime": 1}}.get(method, {})
    settings |= {"adversary_width": 4} if form == "haba" else {}
    request = Request.of(2, method, settings, form=form, device="cpu")
    plan = replace(request, hardware=hardware).plan(toy)
    distiller = plan.maker.start(plan, toy, None).stepper
    if method == "mtt":
        distiller.method.experts = [torch.rand(3, sum(p.numel() for p in distiller.method.student.parameters())).detach]
    distiller.step(0.0)  # The first step may put constants on the device.
    return distiller


@pytest.mark.parametrize(("method", "form"), CASES)
def test_a_step_never_waits_for_the_device(toy, method, form):
    distiller = ready(toy, method, form, Hardware(torch.device("meta"), bf16=False))
    with NoBlockingCopies():
        for _ in range(3):
            distiller.step(0.5)
        if distiller.codes.active:
            distiller.codes.unit = 0.1  # Choosing it reads the device, once in a run.
        distiller.step(0.9)
    with pytest.raises((NotImplementedError, RuntimeError), match="meta"):
        distiller.read_losses()


@needs_gpu
@pytest.mark.parametrize(("method", "form"), CASES)
def test_a_step_never_waits_for_a_real_gpu(toy, method, form):
    distiller = ready(toy, method, form, Hardware.detect("cuda"))
    torch.cuda.set_sync_debug_mode("error")
    try:
        distiller.step(0.5)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    distiller.check_finite()
    assert distiller.steps == 2 and not distiller.failures


@needs_gpu
@pytest.mark.parametrize(("method", "form"), CASES)
def test_a_set_made_on_a_gpu_trains_a_network(method, form):
    small = from_noise(method=method, form=form, device="cuda")
    assert small.images.is_cpu and fitted_accuracy(small) > BAR
