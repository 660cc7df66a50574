"""The wrapper that every architecture runs in: precision, memory layout and cache-sized chunks."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Generator, Tensor, nn
from torch.func import functional_call
from torch.utils.checkpoint import checkpoint

from boildown.core.hardware import Hardware, autocast
from boildown.core.randomness import as_global
from boildown.core.task import Shape
from boildown.core.world import World
from boildown.networks import winograd
from boildown.networks.batchnorm import BatchNorm

# The first feature map of a chunk, in bytes, on a GPU and on a CPU, where it should stay in cache.
_CHUNK_BYTES = (1 << 30, 8 << 20)
# Past this many bytes of first feature maps, gradients recompute each chunk instead of keeping it.
_KEPT_BYTES = (4 << 30, 256 << 20)


class Network(nn.Module):
    """A feature body and a linear head. Takes and returns float32, whatever it computes in."""

    def __init__(
        self, body: nn.Module, initialise: Callable[[nn.Module], None], shape: Shape, classes: int, width: int
    ) -> None:
        super().__init__()
        self.body, self.initialise, self.bf16 = body, initialise, False
        self.foreign = False
        self.map_values = width * math.prod(shape[1:])
        with torch.no_grad():
            self.head = nn.Linear(body.eval()(torch.zeros(1, *shape)).numel(), classes)

    def on(self, hardware: Hardware) -> "Network":
        self.bf16 = hardware.bf16
        return self.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.no_grad()
    def reset(self, rng: Generator) -> None:
        """Draw fresh weights in place."""
        with as_global(rng):
            self.initialise(self)

    def features(self, x: Tensor) -> Tensor:
        """Return [n, d] features from one pass over the whole batch."""
        with autocast(x.device, self.bf16):
            y = self.body(x.to(torch.bfloat16 if self.bf16 else x.dtype, memory_format=torch.channels_last))
        return (y.permute(0, 2, 3, 1) if y.ndim == 4 else y).flatten(1).to(x.dtype)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))

    def at(self, weights: Tensor, x: Tensor) -> Tensor:
        """Run with the flat vector `weights` in place of the network's own, changing nothing."""
        own = dict(self.named_parameters())
        pieces = weights.split([parameter.numel() for parameter in own.values()])
        state = {name: piece.view(own[name].shape) for name, piece in zip(own, pieces, strict=True)}
        return functional_call(self, state | {name: b.clone() for name, b in self.named_buffers()}, x)

    def embed(self, x: Tensor) -> Tensor:
        """Return `features` chunk by chunk. For inference mode, in which images do not affect each other."""
        chunks = x.split(self.chunk(x))
        if x.requires_grad and len(x) * self._map_bytes() > _KEPT_BYTES[x.is_cpu]:
            return torch.cat([checkpoint(self.features, chunk, use_reentrant=False) for chunk in chunks])
        with nullcontext() if self.bf16 else winograd.fixed_weights(self.body, x):
            return torch.cat([self.features(chunk) for chunk in chunks])

    def chunk(self, x: Tensor) -> int:
        """How many images of `x` to pass at once, in pieces of even size."""
        pieces = math.ceil(len(x) * self._map_bytes() / _CHUNK_BYTES[x.is_cpu])
        return math.ceil(len(x) / pieces)

    @property
    def couples_examples(self) -> bool:
        """Whether, while training, one image's output depends on the rest of its batch."""
        return any(isinstance(module, nn.modules.batchnorm._BatchNorm) for module in self.modules())

    def working_bytes(self, images: int, on_cpu: bool) -> int:
        """Roughly the activations that a gradient through `images` images holds at once."""
        maps = images * self._map_bytes()
        return 3 * (maps if maps <= _KEPT_BYTES[on_cpu] else _CHUNK_BYTES[on_cpu])

    def share_statistics(self, world: World) -> None:
        """Make batch norm see the rows of all `world`'s ranks as one batch."""
        for module in self.modules():
            if isinstance(module, BatchNorm):
                module.world = world

    def dropout_from(self, rng: Generator) -> AbstractContextManager[None]:
        """A user's network may draw from torch's global generator, which would make runs unrepeatable."""
        return as_global(rng) if self.foreign else nullcontext()

    def frozen(self) -> "Network":
        return self.eval().requires_grad_(False)

    def _map_bytes(self) -> int:
        return self.map_values * (2 if self.bf16 else 4)
