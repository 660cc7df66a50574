"""Frozen pretrained backbones from the Hugging Face hub, or from a folder in its layout."""

import copy
import re
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from boildown.core.errors import InputError, first_few
from boildown.core.files import digest
from boildown.core.progress import announce
from boildown.core.protocol import BACKBONE_PREFIX
from boildown.core.task import NetworkFactory


def resolve_backbone(network: str) -> tuple[str, dict[str, NetworkFactory]]:
    """A folder's name is marked as the user's own, and its path stays out of the set's file."""
    folder = Path(network.removeprefix(BACKBONE_PREFIX)).expanduser()
    if network != BACKBONE_PREFIX and folder.is_dir():
        name = f"{BACKBONE_PREFIX}own:{folder.resolve().name}"
        return name, {name: partial(Pretrained, str(folder))}
    return network, {network: from_hub(network)}


def from_hub(name: str) -> NetworkFactory:
    model = name.removeprefix(BACKBONE_PREFIX)
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", model):
        raise InputError(f"{name} is not a hub model. Give the network as hf:OWNER/MODEL, or as hf:FOLDER.")
    return lambda: copy.deepcopy(_hub_model(model))  # Whoever gets it may move it, or hand it to the user.


@lru_cache(maxsize=1)
def _hub_model(model: str) -> "Pretrained":
    return Pretrained(model)


class Pretrained(nn.Module):
    """Maps [n, C, H, W] images in [0, 1] to [n, d] pooled features, at the size that the model was made for."""

    mean: Tensor
    std: Tensor

    def __init__(self, source: str) -> None:
        super().__init__()
        model, missing, processing = _load(source)
        # A classifier's checkpoint has no pooling layer, and the one made in its place is random.
        self.pooled = not any("pooler" in key for key in missing)
        if absent := sorted(key for key in missing if "pooler" not in key):
            raise InputError(f"{source} lacks the weights {first_few(absent)}. Choose another backbone.")
        self.model = getattr(model, "vision_model", model).eval().requires_grad_(False)
        size = processing.get("crop_size") or processing.get("size") or 224
        self.side = size if isinstance(size, int) else size.get("height") or size.get("shortest_edge") or 224
        normalised = processing.get("do_normalize", True)
        for name, plain in (("mean", 0.0), ("std", 1.0)):
            values = normalised and processing.get(f"image_{name}")
            self.register_buffer(name, torch.tensor(values or plain, dtype=torch.float32).view(-1, 1, 1))
        try:
            with torch.no_grad():
                self.features = self(torch.zeros(1, 3, 8, 8)).shape[1]
        except (TypeError, ValueError, RuntimeError, AttributeError) as error:
            raise InputError(f"{source} does not turn images into features: {error}. Choose an image model.") from error
        weights = [
            w.flatten()[:: 1 + w.numel() // 16].tolist() for key, w in model.named_parameters() if key not in missing
        ]
        self.fingerprint = digest(weights, processing)

    def forward(self, images: Tensor) -> Tensor:
        x = functional.interpolate(images, self.side, mode="bilinear", antialias=max(images.shape[2:]) > self.side)
        output = self.model(pixel_values=(x.expand(-1, 3, -1, -1) - self.mean) / self.std)
        if self.pooled and getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        last = output.last_hidden_state
        return last[:, 0] if last.ndim == 3 else last.mean((2, 3))


def _load(source: str) -> tuple[Any, set[str], dict[str, Any]]:
    """Only safetensors weights are read, and none of the model's own code is run."""
    try:
        import transformers
    except ImportError as error:
        raise InputError("hf: networks need the transformers package. Run: pip install transformers") from error
    level, bars = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    announce("Loading the backbone", None, source)
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()  # It would report the classifier's weights, which are not needed.
    try:
        processing, _ = transformers.ImageProcessingMixin.get_image_processor_dict(source)
        with torch.random.fork_rng(devices=[]):
            model, about = transformers.AutoModel.from_pretrained(
                source, trust_remote_code=False, use_safetensors=True, dtype=torch.float32, output_loading_info=True
            )
    except (OSError, ValueError, ImportError) as error:
        raise InputError(
            f"Cannot load the backbone {source}: {str(error).strip().partition('. ')[0]}. Check the name and the "
            "connection. It must be an image model with safetensors weights and a preprocessor_config.json."
        ) from error
    finally:
        transformers.logging.set_verbosity(level)
        if bars:
            transformers.logging.enable_progress_bar()
    return model, set(about["missing_keys"]), processing
