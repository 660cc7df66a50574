"""The trained model that users get."""

import copy
import json
import math
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from boildown.core.display import public
from boildown.core.errors import InputError
from boildown.core.files import PathLike, atomic, claim_output, filling
from boildown.core.progress import announce
from boildown.data import loose
from boildown.networks.heads import Headless
from boildown.networks.network import Network
from boildown.networks.tunable import Tunable
from boildown.training.model import Model
from boildown.training.preparation import Backbone, Preparation
from boildown.training.tracing import traced

_BATCH_VALUES = 1 << 21


class Classifier(nn.Module):
    """Called on [n, C, H, W] images of the set's shape and scale, it gives [n, classes] scores."""

    def __init__(
        self, preparation: Preparation, model: Model, classes: list[str], reading: loose.Reading, temperature: float
    ) -> None:
        super().__init__()
        self.preparation, self.model, self.classes = preparation, model, list(classes)
        self.reading, self.shape, self.pixel_range = reading, reading.shape, reading.pixel_range
        self.temperature = temperature  # Probabilities are the softmax of the scores over this.
        model.network.requires_grad_(True)
        for module in self.modules():
            if isinstance(module, Network):
                module.bf16 = False  # The model may move to a machine without it.
            elif isinstance(module, Backbone):
                module.describer = None
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        if not isinstance(images, Tensor):
            raise InputError(
                f"Calling the model takes a batch as a tensor, not a {type(images).__name__}. Use predict."
            )
        return self.model(self.preparation(images.to(self.model.network.head.weight))).to(images.device)

    def predict(self, images: loose.Images) -> list[str]:
        """The class of each image. Images are paths, PIL images, arrays or tensors, of any size."""
        return [self.classes[best] for best in self.predict_proba(images).argmax(1)]

    @public
    @torch.no_grad()
    def predict_proba(self, images: loose.Images) -> np.ndarray:
        """[n, classes] probabilities, in the order of `classes`."""
        waiting, rows = loose.each_image(images, self.shape), [torch.empty(0, len(self.classes))]
        training, each = self.training, max(1, _BATCH_VALUES // math.prod(self.shape))
        try:
            self.eval()
            while batch := [self.reading.read(one) for one in islice(waiting, each)]:
                rows.append((self(torch.stack(batch)) / self.temperature).softmax(1).float())
                announce("Predicting", None, f"{sum(map(len, rows)):,} images")
        finally:
            self.train(training)
        return torch.cat(rows).numpy()

    def prepare(self, images: Tensor) -> Tensor:
        """A batch as the network itself gets it: standardised, and whitened if the protocol whitens."""
        return self.model.standardise(self.preparation(images.to(self.model.network.head.weight)))

    def own_network(self) -> nn.Module:
        """An instance of the user's own class with the trained weights. It takes what `prepare` gives."""
        network = self.model.network
        if not isinstance(network.body, Headless) or not network.body.head_paths or self.model.untrained:
            raise InputError(
                "Only a network of your own that ends in an nn.Linear can be handed back, and not under the rfad "
                "protocol. Pass its factory to fit, or use save."
            )
        theirs, head = copy.deepcopy((network.body, network.head))
        for path in theirs.head_paths:
            theirs.set_submodule(path, head)
        return theirs.model

    @public
    def save(self, path: PathLike, *, overwrite: bool = True) -> None:
        """Write a .pt2 file for the CPU that `torch.export.load` opens without boildown, for batches of any length."""
        target = claim_output(path, overwrite, ".pt2")
        program = traced(copy.deepcopy(self).cpu().eval(), self.shape)
        about = {name: getattr(self, name) for name in ("classes", "shape", "pixel_range", "temperature")}
        with atomic(target) as temporary, temporary.open("wb") as file:
            torch.export.save(program, file, extra_files={"about.json": json.dumps(about)})

    @public
    def save_pretrained(self, folder: PathLike) -> None:
        """Write a fine-tuned model and its class names to a new folder, for the library that the model came from."""
        if not any(isinstance(module, Tunable) for module in self.modules()):
            raise InputError(
                "Only a fine-tuned model has weights that transformers or timm can load. Pass protocol='finetune' "
                "to fit, or use save."
            )
        if (target := claim_output(folder, overwrite=True)).is_file():
            raise InputError(f"{target} is a file. Name a new folder.")
        tuned = self.own_network().cpu()
        assert isinstance(tuned, Tunable)
        with filling(target) as temporary:
            temporary.mkdir()
            tuned.write(temporary, self.classes)

    def __repr__(self) -> str:
        return f"Classifier({len(self.classes)} classes, for images of shape {list(self.shape)})"
