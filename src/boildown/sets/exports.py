"""Write a set in forms that other tools read. Each writer returns what it had to drop."""

import json
import re
from pathlib import Path

import numpy as np

from boildown.core.files import atomic, filling
from boildown.core.guarantee import in_words
from boildown.data.readers.folders import CLASS_NAMES_FILE
from boildown.sets.distilled import DistilledSet
from boildown.sets.grid import png_bytes, to_picture


def write_npz(small: DistilledSet, path: Path) -> list[str]:
    arrays = {name: getattr(small, name).numpy() for name in ("images", "labels", "targets")}
    with atomic(path) as temporary, temporary.open("wb") as file:
        np.savez(file, classes=np.array(small.classes, dtype=str), **arrays)
    return _lost_whitening(small)


def write_folders(small: DistilledSet, path: Path) -> list[str]:
    folders = [_folder_name(i, name, len(small.classes)) for i, name in enumerate(small.classes)]
    digits = len(str(len(small)))
    with filling(path) as temporary:
        for i, (png, label) in enumerate(zip(_pngs(small), small.labels.tolist(), strict=True)):
            (temporary / folders[label]).mkdir(parents=True, exist_ok=True)
            (temporary / folders[label] / f"{i:0{digits}}.png").write_bytes(png)
        (temporary / CLASS_NAMES_FILE).write_text(json.dumps(dict(zip(folders, small.classes, strict=True)), indent=1))
    return [
        *_lost_to_8_bits(small),
        *(["the learned labels"] if small.learned is not None else []),
        *_lost_whitening(small),
    ]


def _folder_name(index: int, name: str, classes: int) -> str:
    """The padded number gives every tool the same order, and keeps `a` and `A` apart on any file system."""
    return f"{index:0{len(str(classes - 1))}}_{re.sub(r'[^-0-9A-Za-z]+', '_', name)[:60]}".rstrip("_")


def card_path(path: Path) -> Path:
    return path.with_suffix(".README.md")


def write_parquet(small: DistilledSet, path: Path) -> list[str]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": small.classes}}
    # datasets ignores the features of a column unless its Arrow type is exactly this.
    image_type = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    columns = {
        "image": pa.array([{"bytes": png, "path": None} for png in _pngs(small)], image_type),
        "label": pa.array(small.labels.numpy(), pa.int64()),
        "targets": pa.array(list(small.targets.numpy()), pa.list_(pa.float32())),
    }
    table = pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    with atomic(path) as data, atomic(card_path(path)) as card:
        pq.write_table(table, data, row_group_size=1000)
        card.write_text(_card(small, path.name), encoding="utf-8")
    return [*_lost_to_8_bits(small), *_lost_whitening(small)]


def _yaml_text(text: str) -> str:
    """Quote for YAML, whose escapes, unlike JSON's, do not come in surrogate pairs."""
    return '"' + re.sub(r"[^ !#-\[\]-~]", lambda found: f"\\U{ord(found[0]):08x}", text) + '"'


def _card(small: DistilledSet, file_name: str) -> str:
    names = "\n".join(f"          '{i}': {_yaml_text(name)}" for i, name in enumerate(small.classes))
    channels, height, width = small.shape
    guarantee = f"\n{in_words(small.privacy)}\n" if small.privacy else ""
    return f"""---
task_categories: [image-classification]
tags: [dataset-distillation]
configs:
- config_name: default
  data_files:
  - {{split: train, path: {_yaml_text(file_name)}}}
dataset_info:
  features:
  - {{name: image, dtype: image}}
  - name: label
    dtype:
      class_label:
        names:
{names}
  - {{name: targets, sequence: float32}}
---

# A distilled dataset

{len(small)} {"colour" if channels == 3 else "grey"} images of {width} x {height} pixels in {len(small.classes)} \
classes, made with boildown. Train on them, and test on real data.
{guarantee}
| Column | Content |
|---|---|
| `image` | 8-bit PNG |
| `label` | Its class |
| `targets` | Regression targets centred on zero, for a squared-error loss. They are not probabilities. |

The source data's licence may apply: add it above as `license`. On the hub, name this file `README.md`.
"""


def _pngs(small: DistilledSet) -> list[bytes]:
    return [png_bytes(to_picture(image)) for image in small.on_unit_scale()]


def _lost_whitening(small: DistilledSet) -> list[str]:
    whitened = "gains" in small.whitening and not small.protocol.backbone
    return ["the whitening that the set was made for"] if whitened else []


def _lost_to_8_bits(small: DistilledSet) -> list[str]:
    levels = 255 * small.on_unit_scale()
    clipped = float(((levels < -0.5) | (levels > 255.5)).float().mean())
    lost = ["pixel precision beyond 8 bits"] if (levels - levels.round()).abs().max() > 0.01 else []
    if clipped:
        lost.append(f"the {clipped:.1%} of pixel values that lay out of range and were clipped")
    if small.pixel_range != (0, 1):
        lost.append("the source's scale: {:.4g} became 0 and {:.4g} became 255".format(*small.pixel_range))
    return lost
