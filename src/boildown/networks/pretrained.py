"""Frozen pretrained models, and what they make of a picture."""

import copy
import hashlib
import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from boildown.core.errors import InputError, first_few, is_out_of_memory
from boildown.core.files import digest
from boildown.core.protocol import BACKBONE_PREFIX, is_backbone
from boildown.core.randomness import as_global
from boildown.core.task import NetworkFactory
from boildown.networks import hub
from boildown.networks.framing import Frame, colour_map, frame_for, recoloured

_OWN = f"{BACKBONE_PREFIX}own:"
_DEPTHS = 4  # At which textures are measured.


def split_backbones(network: str) -> list[str]:
    """The names in a list with commas. A folder's own name may have some."""
    return [network] if _folder(network) else [name.strip() for name in network.split(",")]


def resolve_backbones(network: str) -> tuple[str, dict[str, NetworkFactory]]:
    """A folder's name is marked as the user's own, and its path stays out of the set's file."""
    factories: dict[str, NetworkFactory] = {}
    for name in dict.fromkeys(split_backbones(network)):
        if not is_backbone(name):
            raise InputError(f"{name!r} cannot be listed with pretrained models. Write each as hf:OWNER/MODEL.")
        if folder := _folder(name):
            name = _OWN + folder.resolve().name.replace(",", " ").strip()
            factories[f"{name} {len(factories) + 1}" if name in factories else name] = partial(Pretrained, str(folder))
        else:
            factories[name] = from_hub(name)
    return ",".join(factories), factories


def is_from_folder(name: str) -> bool:
    return name.startswith(_OWN)


def _folder(network: str) -> Path | None:
    folder = Path(network.removeprefix(BACKBONE_PREFIX)).expanduser()
    return folder if network != BACKBONE_PREFIX and folder.is_dir() else None


def from_hub(name: str) -> NetworkFactory:
    model = name.removeprefix(BACKBONE_PREFIX)
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", model):
        raise InputError(f"{name} is not a hub model. Give the network as hf:OWNER/MODEL, or as hf:FOLDER.")
    return lambda: copy.deepcopy(_hub_model(model))  # Whoever gets it may move it, or hand it to the user.


def require(name: str) -> None:
    """Raise `Unavailable` unless the hub has the model. It stays loaded for whoever asks next."""
    _hub_model(name.removeprefix(BACKBONE_PREFIX))


@lru_cache(maxsize=3)
def _hub_model(model: str) -> Pretrained:
    return Pretrained(model)


@contextmanager
def _probing(name: str) -> Iterator[None]:
    """A model or its preprocessing may fail in any way on input that it was not made for."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error) or isinstance(error, hub.Unavailable):
            raise
        raise hub.Unavailable(
            f"{name} does not turn a whole picture into features: {error}. Choose an image model with a fixed input "
            "size, such as a ViT or a ResNet."
        ) from error


def _hash_of_values(model: nn.Module, missing: set[str]) -> str:
    """Of every weight and buffer. Those that the checkpoint lacks are random, and never used."""
    hashed = hashlib.sha256()
    for key, values in chain(model.named_parameters(), model.named_buffers()):
        if key not in missing:
            hashed.update(key.encode())
            hashed.update(values.detach().contiguous().view(-1).view(torch.uint8).numpy().data)
    return hashed.hexdigest()


class Pretrained(nn.Module):
    """Maps [n, C, H, W] images in [0, 1] to [n, d] pooled features, after the model's own preprocessing."""

    colours: Tensor
    black: Tensor

    def __init__(self, source: str) -> None:
        super().__init__()
        model, missing, self.preprocessing, settings, _ = hub.load(source)
        self.source, self.name = source, Path(source).name
        # A classifier's checkpoint has no pooling layer, and the one made in its place is random.
        self.pooled = not any("pooler" in key for key in missing)
        if absent := sorted(key for key in missing if "pooler" not in key):
            raise hub.Unavailable(f"{source} lacks the weights {first_few(absent)}. Choose another model.")
        self.model = getattr(model, "vision_model", model).eval().requires_grad_(False)
        self.shuffles = hasattr(model.config, "mask_ratio")
        if self.shuffles:  # A masked autoencoder hides three patches in four even when it is not training.
            model.config.mask_ratio = 0.0
        self.resizable = "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters
        self._frames: dict[tuple[int, int], Frame] = {}
        with _probing(self.name):
            for name, values in zip(("colours", "black"), colour_map(self.preprocessing), strict=True):
                self.register_buffer(name, values)
            self.size = self.frame(1, 1).size
            self.features = self(torch.zeros(1, 3, 1, 1)).shape[1]
        try:
            with _probing(self.name):
                self.halves = bool(self.describe(torch.zeros(1, 3, *self.frame(1, 1).halved().size)))
        except hub.Unavailable:
            self.halves = False
        self.fingerprint = digest(_hash_of_values(model, missing), settings)

    def frame(self, height: int, width: int, halved: bool = False) -> Frame:
        """What the model sees of a picture of this size. `halved` halves its sides, if the model can take that."""
        if (height, width) not in self._frames:
            with _probing(self.name):
                self._frames[height, width] = frame_for(self.preprocessing, height, width)
        frame = self._frames[height, width]
        return frame.halved() if halved and self.halves else frame

    def framed(self, images: Tensor, halved: bool = False) -> Tensor:
        return self.frame(images.shape[2], images.shape[3], halved).cut(images, self.preprocessing.bicubic)

    def forward(self, images: Tensor) -> Tensor:
        return self.describe(self.framed(images), textures=False)[0]

    def describe(self, framed: Tensor, textures: bool = True) -> list[Tensor]:
        """The pooled features, and then each channel's mean and root mean square at a few depths."""
        x = recoloured(framed, self.colours, self.black)
        options = {"interpolate_pos_encoding": True} if self.resizable and x.shape[2:] != self.size else {}
        x = x.to(next(self.model.parameters()).dtype, memory_format=torch.channels_last)
        with as_global(Generator(), x.device) if self.shuffles else nullcontext():
            output = self.model(pixel_values=x, output_hidden_states=textures, **options)
        if self.pooled and getattr(output, "pooler_output", None) is not None:
            features = output.pooler_output.flatten(1)
        else:
            features = last[:, 0] if (last := output.last_hidden_state).ndim == 3 else last.mean((2, 3))
        states = getattr(output, "hidden_states", None) if textures else None
        return [features.to(framed.dtype), *(part.to(framed.dtype) for part in _textures(states or ()))]


def _textures(states: tuple[Tensor, ...]) -> list[Tensor]:
    """A convolutional network's last map repeats its features, and a transformer's first is still pixels."""
    if not states:
        return []
    states = (states[:-1] if states[0].ndim == 4 else states[1:]) or states
    parts = []
    for depth in sorted({-(-(i + 1) * len(states) // _DEPTHS) - 1 for i in range(_DEPTHS)}):
        state = states[depth]
        if state.ndim == 4:
            positions = state.permute(0, 2, 3, 1).flatten(1, 2)
        else:  # A few tokens are hundreds of times as long as the rest.
            positions = functional.layer_norm(state, state.shape[2:])
        parts.append(torch.cat([positions.mean(1).float(), positions.square().mean(1).float().add(1e-4).sqrt()], 1))
    return parts
