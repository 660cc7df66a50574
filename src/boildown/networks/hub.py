"""Load a model and its preprocessing from the Hugging Face hub, or from a folder in its layout, and write one.

Only safetensors weights are read, and none of the model's own code is run.
"""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image
lazy import transformers
lazy from transformers import (
    MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING,
    AutoConfig,
    AutoImageProcessor,
    AutoModel,
    AutoModelForImageClassification,
)
lazy from transformers.utils import cached_file

from boildown.core.errors import InputError, is_out_of_memory
from boildown.core.progress import announce
from boildown.networks import timm_models
from boildown.networks.framing import Preprocessing

_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"


class Unavailable(InputError):
    """A model cannot be had, or cannot be used."""


class Loaded(NamedTuple):
    model: Any
    missing: set[str]  # Weights that the checkpoint lacks.
    preprocessing: Preprocessing
    settings: object  # The configuration of both, as plain values.
    write: Callable[[Any, Path, Sequence[str]], None]  # Saves a classifier, in a folder, with its class names.


def load(source: str, classes: int | None = None) -> Loaded:
    """With `classes`, the model ends in a head for that many, which is yet to be trained."""

    announce("Loading a pretrained model", None, source)
    try:
        with _quietly(transformers.logging), torch.random.fork_rng(devices=[]), _without_conversion():
            config = json.loads(_file(source, "config.json").read_text("utf-8"))
            if "pretrained_cfg" not in config:
                model, processor = _model(source, classes), _processor(source)
                settings = [config, processor.to_json_string()]
                return Loaded(*model, _preprocessing(processor), settings, partial(_write, processor))
            preprocessing = timm_models.preprocessing(config["pretrained_cfg"])
            if timm_models.is_plain_resnet(config):
                resnet = timm_models.as_resnet(config, _file(source, "model.safetensors"), classes)
                return Loaded(resnet, set(), preprocessing, config, partial(timm_models.write, config))
            return Loaded(*_model(source, classes), preprocessing, config, partial(timm_models.write, config))
    except ImportError as error:
        raise Unavailable(
            f"{source} needs a package that is missing: {_first_sentence(error)}. Install it, or choose another model."
        ) from error
    except Exception as error:  # The libraries' errors have no common base: a proxy's refusal is no OSError.
        if is_out_of_memory(error) or isinstance(error, Unavailable):
            raise
        raise Unavailable(
            f"Cannot load {source}: {_first_sentence(error)}. It must be an image model with safetensors weights and "
            "its preprocessing settings, in a folder or on the Hugging Face hub, which the first use must reach."
        ) from error


def _file(source: str, name: str) -> Path:
    if (path := cached_file(source, name)) is None:
        raise OSError(f"it has no {name}")
    return Path(path)


def _model(source: str, classes: int | None) -> tuple[Any, set[str]]:
    kind: Any = AutoModel
    options = {"trust_remote_code": False, "use_safetensors": True, "dtype": torch.float32}
    if classes is not None:
        kind = AutoModelForImageClassification
        options |= {"config": _classifiers_config(source, classes), "ignore_mismatched_sizes": True}
    model, about = kind.from_pretrained(source, output_loading_info=True, **options)
    return model, set(about["missing_keys"])


def _classifiers_config(source: str, classes: int) -> Any:
    config = AutoConfig.from_pretrained(source, trust_remote_code=False)
    if type(config) not in MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        raise Unavailable(
            f"transformers has no classifier for {source}, so it cannot be fine-tuned. Choose another model, or use "
            "the pretrained protocol."
        )
    config.num_labels, config.problem_type = classes, "single_label_classification"
    return config


def _write(processor: Any, model: Any, folder: Path, classes: Sequence[str]) -> None:
    model.config.id2label = dict(enumerate(classes))
    model.config.label2id = {name: number for number, name in enumerate(classes)}
    with _quietly(transformers.logging):
        model.save_pretrained(folder)
        processor.save_pretrained(folder)


def _processor(source: str) -> Any:
    return AutoImageProcessor.from_pretrained(source, trust_remote_code=False)


def _preprocessing(processor: Any) -> Preprocessing:
    return Preprocessing(_Processor(processor), getattr(processor, "resample", None) == Image.Resampling.BICUBIC)


@dataclass(frozen=True)
class _Processor:
    """A class, as a trained model that holds it may be pickled."""

    processor: Any

    def __call__(self, image: Image.Image) -> Any:
        return self.processor(image, return_tensors="pt")["pixel_values"][0].numpy()


@contextmanager
def _without_conversion() -> Iterator[None]:
    """For a model with only pickled weights, transformers would have a public service open a pull request on it."""
    before = os.environ.get(_NO_CONVERSION)
    os.environ[_NO_CONVERSION] = "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ[_NO_CONVERSION]
        else:
            os.environ[_NO_CONVERSION] = before


@contextmanager
def _quietly(logging: Any) -> Iterator[None]:
    """transformers would report a classifier's weights, which are not needed."""
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def _first_sentence(error: Exception) -> str:
    return " ".join(str(error).split()).partition(". ")[0].rstrip(".")
