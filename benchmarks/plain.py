"""The baseline: FRePo's step at the paper's settings in plain float32 PyTorch. On a CPU, its time is one yard."""

import json
import sys

import torch
from torch import Tensor, nn

from benchmarks.harness import median_seconds


def plain_body() -> nn.Sequential:
    body = nn.Sequential()
    for before, after in ((1, 128), (128, 256), (256, 512)):
        if before > 1:
            body.append(nn.BatchNorm2d(before, momentum=0.9))
        body.extend([nn.Conv2d(before, after, 3, padding=1 if before > 1 else 3), nn.ReLU(), nn.AvgPool2d(2)])
    return body.append(nn.Flatten())


def plain_residual(body: nn.Module, x: Tensor, y: Tensor, real_x: Tensor, real_y: Tensor) -> Tensor:
    theirs, ours = body(real_x), body(x)
    gram = ours @ ours.T
    ridge = 1e-8 * gram.trace() * torch.eye(100, device=x.device)
    return theirs @ ours.T @ torch.linalg.solve(gram + ridge, y) - real_y


def seconds_per_step(device: str) -> float:
    torch.set_default_device(device)
    model = nn.Sequential(body := plain_body(), nn.Linear(512 * 4 * 4, 10))
    real_x, real_y = torch.randn(1024, 1, 28, 28), torch.randn(1024, 10)
    x, y = nn.Parameter(torch.randn(100, 1, 28, 28)), nn.Parameter(torch.randn(100, 10))
    for_set, for_model = torch.optim.Adam([x, y], 3e-4), torch.optim.Adam(model.parameters(), 3e-4)

    def descend(optimiser: torch.optim.Optimizer, residual: Tensor) -> None:
        optimiser.zero_grad()
        (residual.square().sum() / 2 / len(residual)).backward()
        optimiser.step()

    def step() -> None:
        model.eval().requires_grad_(False)
        descend(for_set, plain_residual(body, x, y, real_x, real_y))
        model.train().requires_grad_(True)
        descend(for_model, model(x.detach()) - y.detach())
        if x.is_cuda:
            torch.cuda.synchronize(x.device)

    return median_seconds(step, 3 if x.is_cpu else 100)


if __name__ == "__main__":
    print(json.dumps({"seconds": seconds_per_step(sys.argv[1])}))
