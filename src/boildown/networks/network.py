"""The wrapper that every architecture runs in: precision, memory layout and cache-sized chunks."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from threading import RLock

import torch
from torch import Generator, Tensor, nn
from torch.func import functional_call
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from boildown.core.hardware import Hardware, autocast, input_dtype
from boildown.core.randomness import as_global
from boildown.core.task import Shape
from boildown.core.world import World
from boildown.networks import winograd
from boildown.networks.batchnorm import BatchNorm

# The first feature map of a chunk, in bytes, on a GPU and on a CPU, where it should stay in cache.
_CHUNK_BYTES = (1 << 30, 8 << 20)
# Past this many bytes of first feature maps, gradients recompute each chunk instead of keeping it.
_KEPT_BYTES = (4 << 30, 256 << 20)
_GLOBAL_GENERATOR = RLock()


@contextmanager
def seeded_layers(rng: Generator, device: torch.device | None = None) -> Iterator[None]:
    """Layers draw from torch's global generator, so trainings that run side by side take turns with it."""
    with _GLOBAL_GENERATOR, as_global(rng, device):
        yield


@contextmanager
def _pooled_maps(body: nn.Module, x: Tensor) -> Iterator[list[Tensor]]:
    """Collect the first feature map of each smaller size that the body makes of `x` inside the block."""
    maps: list[Tensor] = []

    def collect(_: nn.Module, __: object, output: object) -> None:
        height = (maps[-1] if maps else x).shape[2]
        if isinstance(output, Tensor) and output.ndim == 4 and len(output) == len(x) and output.shape[2] < height:
            maps.append(output)

    with ExitStack() as hooks:
        for layer in body.modules():
            hooks.enter_context(layer.register_forward_hook(collect))
        yield maps


def _unsafe_channels_last(layer: nn.Module) -> bool:
    """With AVX2, oneDNN's backward pass for such a layer writes outside its memory, and the process crashes."""
    return isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1) != layer.stride and layer.in_channels < 8


class Network(nn.Module):
    """A feature body and a linear head. Takes and returns float32, whatever it computes in."""

    def __init__(
        self, body: nn.Module, initialise: Callable[[nn.Module], None], shape: Shape, classes: int, width: int
    ) -> None:
        super().__init__()
        self.body, self.initialise, self.bf16 = body, initialise, False
        self.users_own = False  # If so, it may hold any layer.
        self.channels_last = False
        self.map_values = width * math.prod(shape[1:])
        with torch.no_grad(), _pooled_maps(body, blank := torch.zeros(1, *shape)) as maps:
            last = body.eval()(blank)
        self.head, self.last_map = nn.Linear(last.numel(), classes), last.shape[2:] if last.ndim == 4 else (1, 1)
        self.block_channels = [pooled.shape[1] for pooled in maps]

    def on(self, hardware: Hardware, layout: torch.memory_format = torch.channels_last) -> Network:
        if hardware.device.type == "cpu" and any(map(_unsafe_channels_last, self.modules())):
            layout = torch.contiguous_format
        self.bf16, self.channels_last = hardware.bf16, layout == torch.channels_last
        return self.to(hardware.device, memory_format=layout)  # type: ignore[call-overload]

    @torch.no_grad()
    def reset(self, rng: Generator) -> None:
        """Draw fresh weights in place."""
        with seeded_layers(rng):
            self.initialise(self)

    def features(self, x: Tensor) -> Tensor:
        """Return [n, d] features from one pass over the whole batch."""
        with autocast(x.device, self.bf16):
            dtype = input_dtype(self.bf16, x.dtype)
            laid = x.to(dtype, memory_format=torch.channels_last) if self.channels_last else x.to(dtype).contiguous()
            y = self.body(laid.clone() if self.users_own else laid)  # Theirs may change its input in place.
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
        return self._in_chunks(self.features, x)

    def reader(self, moments: bool) -> tuple[Callable[[Tensor], Tensor], list[int]]:
        """A function like `embed`, and the widths of the parts of its rows.

        With `moments`, the features are followed by each channel's mean and root mean square wherever the maps
        shrink. A network without maps gives its features alone.
        """
        if not (moments and self.block_channels):
            return self.embed, [self.head.in_features]
        sizes = [self.head.in_features, *(channels for channels in self.block_channels for _ in range(2))]
        return partial(self._in_chunks, self._with_moments), sizes

    def coarser(self, features: Tensor) -> Iterator[Tensor]:
        """`features` averaged over 2 x 2 positions, again and again until one position is left."""
        maps = features.unflatten(1, (*self.last_map, -1)).permute(0, 3, 1, 2)
        while maps.shape[2:] != (1, 1):
            maps = functional.avg_pool2d(maps, 2, ceil_mode=True)
            yield maps.permute(0, 2, 3, 1).flatten(1)

    def _with_moments(self, x: Tensor) -> Tensor:
        with _pooled_maps(self.body, x) as maps:
            parts = [self.features(x)]
        for pooled in maps:
            positions = pooled.permute(0, 2, 3, 1).flatten(1, 2)
            parts += [positions.mean(1).to(x.dtype), positions.square().mean(1).to(x.dtype).add(1e-4).sqrt()]
        return torch.cat(parts, dim=1)

    def _in_chunks(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        chunks = x.split(self.chunk(x))
        if x.requires_grad and len(x) * self._map_bytes() > _KEPT_BYTES[x.is_cpu]:
            again = partial(checkpoint, use_reentrant=False, preserve_rng_state=self.users_own)
            return torch.cat([again(function, chunk) for chunk in chunks])
        with self.fixed_weights(x):
            return torch.cat([function(chunk) for chunk in chunks]) if len(chunks) > 1 else function(x)

    def fixed_weights(self, x: Tensor, learning: bool = False) -> AbstractContextManager[None]:
        """Prepare the weights once for all chunks of `x`. With `learning`, their gradients arrive as the block ends."""
        return nullcontext() if self.bf16 else winograd.fixed_weights(self.body, x, learning)

    def chunk(self, x: Tensor, learning: bool = False) -> int:
        """How many images of `x` to pass at once, in pieces of even size."""
        # Each piece adds to every weight's gradient, which is four times as large on Winograd's route.
        most = _CHUNK_BYTES[x.is_cpu] * (2.5 if learning and x.is_cpu and not self.bf16 else 1)
        pieces = math.ceil(len(x) * self._map_bytes() / most)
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
        return seeded_layers(rng, self.head.weight.device) if self.users_own else nullcontext()

    def twice_differentiable(self) -> AbstractContextManager[object]:
        """torch's fused attention kernels have no second derivative."""
        return sdpa_kernel(SDPBackend.MATH) if self.users_own else nullcontext()

    def frozen(self) -> Network:
        return self.eval().requires_grad_(False)

    def _map_bytes(self) -> int:
        return self.map_values * (2 if self.bf16 else 4)
