"""One step of FRePo's `paper` preset: its time, its arithmetic rate, and how true its gradient is."""

import json
import sys
from argparse import Namespace
from pathlib import Path

import torch
from torch.nn import functional

import boildown
from benchmarks.harness import command, measured, median_seconds, plain_step, publish
from benchmarks.plain import plain_body, plain_residual
from boildown.api.planning import Request

# Direct convolutions for 1,024 real images forward, 100 forward and back, and the pool's 100 with weight gradients.
_STEP_FLOP = 2 * 9 * (32**2 * 128 + 16**2 * 128 * 256 + 8**2 * 256 * 512) * (1024 + 2 * 100 + 3 * 100)
_AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}


def _fidelity(source: str, precision: str, device: str) -> dict[str, float]:
    """The cosine between our gradient and the plain one, and the rate of a lone convolution that stays in cache."""
    data, rng = boildown.read(source), torch.Generator().manual_seed(0)
    plan = Request.of(10, "frepo", {"precision": precision}, preset="paper", device=device).plan(data)
    distiller = plan.maker.start(plan, data, None).stepper
    method, synthetic = distiller.method, distiller.synthetic().detach()
    for _ in range(5):  # Moves the weights and the batch statistics off their starting values.
        method.pool.age(synthetic, rng)
    real, x = distiller.real.draw(method.groups[0], rng)[0], synthetic.x.requires_grad_()
    (ours,) = torch.autograd.grad(method.loss(synthetic, real, rng).value, x)
    body = plain_body().to(x.device).eval().requires_grad_(False)
    learned = method.pool.current.body.state_dict().values()
    body.load_state_dict(dict(zip(body.state_dict(), learned, strict=True)))
    (theirs,) = torch.autograd.grad(plain_residual(body, x, synthetic.target, real.x, real.target).square().sum(), x)
    kind, count = torch.bfloat16 if plan.task.hardware.bf16 else torch.float32, 32 if x.is_cpu else 4096
    maps, weight = (
        torch.ones(shape).to(x.device, kind, memory_format=torch.channels_last)
        for shape in ((count, 128, 16, 16), (256, 128, 3, 3))
    )
    seconds = median_seconds(lambda: functional.conv2d(maps, weight, padding=1)[0, 0, 0, 0].item(), 30)
    cosine = functional.cosine_similarity(ours.flatten().double(), theirs.flatten().double(), dim=0, eps=0)
    return {"cosine": cosine.item(), "peak": 2 * count * 16**2 * weight.numel() / seconds}


def step(options: Namespace, scratch: Path) -> None:
    """One step of the paper's recipe on Fashion-MNIST, beside plain PyTorch. Takes --device."""
    rows, device = [], options.device

    def add(name: str, seconds: float, plain: float, run: dict, found: dict | None = None) -> None:
        extra = (f"{found['peak'] / 1e9:.0f}", f"{found['cosine']:.4f}") if found else ("", "")
        rate = f"{_STEP_FLOP / seconds / 1e9:.0f}"
        rows.append((name, f"{seconds:.3g}", f"{seconds / plain:.2f}", f"{run['peak_gb']:.2f}", rate, *extra))

    machines = [("", {}, ("auto", "float32"))]
    if device == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512":
        machines.append((", held to AVX2", _AVX2, ("auto",)))
    for held, env, precisions in machines:
        plain = measured("-m", "benchmarks.plain", device, env=env) if env else plain_step(device)
        add(f"Plain PyTorch{held}", plain["seconds"], plain["seconds"], plain)
        for precision in precisions:
            arguments = ("--preset", "paper", "--steps", 10 if device == "cpu" else 1000, "--device", device)
            output = ("-o", scratch / "set.safetensors", "--overwrite", "--no-check")
            run = command("distill", options.fashion, *arguments, "--set", f"precision={precision}", *output, env=env)
            found = measured("-m", "benchmarks.step", options.fashion, precision, device, env=env)
            name = f"boildown{held}, held to float32" if precision == "float32" else f"boildown{held}"
            add(name, run["seconds_per_step"], plain["seconds"], run, found)
    header = ("One `paper` step", "Seconds", "Yards", "Peak GB", "GFLOP/s", "Peak GFLOP/s", "Cosine")
    publish("step", header, rows, device)


BENCHMARKS = {"step": step}

if __name__ == "__main__":
    print(json.dumps(_fidelity(*sys.argv[1:])))
