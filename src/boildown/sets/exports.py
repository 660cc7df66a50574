"""Write a set in forms that other tools read. Each writer returns what it had to drop."""

import json
import logging
import re
import textwrap
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath

import numpy as np
from torch import Tensor
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from boildown.core.errors import first_few
from boildown.core.files import atomic, filling
from boildown.core.guarantee import REAL_IMAGES, in_words
from boildown.core.spreadsheet import is_formula, write_csv
from boildown.data.corpus import Part
from boildown.data.listing import is_junk
from boildown.data.originals import Original
from boildown.data.readers.contradictions import CLASS_NAMES_FILE
from boildown.sets.certificate import certificate
from boildown.sets.distilled import DistilledSet
from boildown.sets.grid import png_bytes

log = logging.getLogger(__name__)
SOFT_LABELS_FILE, CERTIFICATE_FILE = "soft_labels.csv", "privacy_certificate.json"
_LONGEST_NAME = 60
_PLAIN_NAME = re.compile(r"\w([-\w .,()+]*[-\w)+])?")
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\..*)?", re.IGNORECASE)  # Windows has no such folders.


def _statements(small: DistilledSet) -> list[str]:
    """What whoever gets an export must know."""
    statements = [REAL_IMAGES] if small.real else []
    return [*statements, in_words(small.privacy)] if small.privacy else statements


def write_npz(small: DistilledSet, path: Path) -> list[str]:
    arrays = {name: getattr(small, name).numpy() for name in ("images", "labels", "targets")}
    if small.soft_labels is not None:
        arrays["soft_labels"] = small.soft_labels.numpy()
    if small.privacy:
        arrays["certificate"] = np.array(certificate(small))
    with atomic(path) as temporary:
        with temporary.open("wb") as file:
            np.savez(file, classes=np.array(small.classes, dtype=str), **arrays)
        with zipfile.ZipFile(temporary, "a") as archive:
            archive.comment = "\n".join(_statements(small)).encode()
    return _lost_whitening(small)


def write_list(small: DistilledSet, picked: Part, path: Path) -> None:
    """Name each of a pruned set's images by its file within the source, or else by its row there."""
    named, soft_labels = picked.has_files, small.soft_labels
    # A leading "./" keeps a path true, where the apostrophe that stops a formula would not.
    sources = [f"./{file}" if is_formula(file) else file for file in picked.files()] if named else picked.source_rows()
    shares = [[]] * len(small) if soft_labels is None else _rounded(soft_labels)
    header = ["file" if named else "row", "label", *(() if soft_labels is None else small.classes)]
    rows = zip(sources, small.labels.tolist(), shares, strict=True)
    write_csv(path, [header, *([source, small.classes[label], *own] for source, label, own in rows)])


def _rounded(probabilities: Tensor) -> list[list[float]]:
    return probabilities.double().round(decimals=7).tolist()


def _pictures(small: DistilledSet) -> Iterator[Original]:
    digits = len(str(len(small)))
    return (Original(i, f"{i:0{digits}}.png", png_bytes(small.picture(i))) for i in range(len(small)))


def _write_files(root: Path, folders: list[str], images: Iterable[Original]) -> dict[tuple[str, str], int]:
    """`folders` has each image's. Returns the position of the image in each folder and file."""
    written, taken = {}, set()
    for position, name, content in images:
        folder, name = folders[position], PureWindowsPath(name).name
        while (folder, name.casefold()) in taken:  # Subfolders of one class may repeat a name.
            name = f"{Path(name).stem}-{position}{Path(name).suffix}"
        taken.add((folder, name.casefold()))
        (root / folder).mkdir(exist_ok=True)
        (root / folder / name).write_bytes(content)
        written[folder, name] = position
    return written


def write_folders(small: DistilledSet, path: Path, originals: Iterable[Original] | None = None) -> list[str]:
    """With `originals`, those files take the place of the set's own pixels."""
    folders = _folder_names(small)
    order = sorted(range(len(folders)), key=folders.__getitem__)
    notes, soft_labels, reordered = _statements(small), small.soft_labels, order != sorted(order)
    if reordered:
        notes.append(_reordering(", ".join(repr(small.classes[c]) for c in order)))
    with filling(path) as temporary:
        temporary.mkdir()
        files = _write_files(temporary, [folders[c] for c in small.labels.tolist()], originals or _pictures(small))
        (temporary / CLASS_NAMES_FILE).write_text(json.dumps(dict(zip(folders, small.classes, strict=True)), indent=1))
        if soft_labels is not None:
            shares = _rounded(soft_labels[:, order])
            # They are in the order in which ImageFolder lists them.
            rows: list[list[str | float]] = [["/".join(file), *shares[files[file]]] for file in sorted(files)]
            write_csv(temporary / SOFT_LABELS_FILE, [["file", *(small.classes[c] for c in order)], *rows])
            notes.append(f"{SOFT_LABELS_FILE} has each image's probabilities, with the classes in the folders' order.")
        if small.privacy:
            (temporary / CERTIFICATE_FILE).write_text(certificate(small))
        if notes:
            (temporary / "README.txt").write_text("\n\n".join(notes) + "\n", encoding="utf-8")
    if reordered:
        log.warning("%s", _reordering(first_few((small.classes[c] for c in order), 12)))
    elif small.origin.folders is None and small.classes != sorted(small.classes):
        log.warning(
            "The folders keep the set's order of classes: %s. If its source was folders of these names, "
            "ImageFolder numbers those in another order: %s.",
            first_few(small.classes, 12),
            first_few(sorted(small.classes), 12),
        )
    lost_labels = ["the learned labels"] if small.learned is not None and soft_labels is None else []
    return [*_lost_to_8_bits(small), *lost_labels, *_lost_whitening(small)]


def _reordering(listed: str) -> str:
    return (
        f"ImageFolder gives these folders the order that it gives the source's: {listed}. "
        "That is not the order of the set's own labels."
    )


def _folder_names(small: DistilledSet) -> list[str]:
    """A name for each class. Sorted, they are in the order of the source's folders, or else of the set's labels.

    Classes keep their own names where that does it. If not, padded numbers give the order.
    """
    classes = small.classes
    by_name = sorted(range(len(classes)), key=classes.__getitem__)
    order = by_name if small.origin.folders else list(range(len(classes)))
    distinct = len({name.casefold() for name in classes}) == len(classes)
    if distinct and order == by_name and all(map(_is_safe, classes)):
        return classes
    place, digits = {c: i for i, c in enumerate(order)}, len(str(len(classes) - 1))
    return [
        f"{place[c]:0{digits}}_{re.sub(r'[^-0-9A-Za-z]+', '_', name)[:_LONGEST_NAME]}".rstrip("_")
        for c, name in enumerate(classes)
    ]


def _is_safe(name: str) -> bool:
    """Whether every system takes it as a folder's name, and it is not one of the export's other files."""
    taken = is_junk(name) or _DEVICE.fullmatch(name) or name.lower().endswith((".json", ".csv", ".txt"))
    return bool(_PLAIN_NAME.fullmatch(name)) and len(name) <= _LONGEST_NAME and not taken


def card_path(path: Path) -> Path:
    return path.with_suffix(".README.md")


def write_parquet(small: DistilledSet, path: Path) -> list[str]:
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": small.classes}}
    # datasets ignores the features of a column unless its Arrow type is exactly this.
    image_type = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    pngs = (png_bytes(small.picture(i)) for i in range(len(small)))
    columns = {
        "image": pa.array([{"bytes": png, "path": None} for png in pngs], image_type),
        "label": pa.array(small.labels.numpy(), pa.int64()),
        "targets": pa.array(list(small.targets.numpy()), pa.list_(pa.float32())),
    }
    if small.soft_labels is not None:
        columns["soft_labels"] = pa.array(list(small.soft_labels.numpy()), pa.list_(pa.float32()))
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    if statements := _statements(small):  # The card may not travel with the file.
        metadata["boildown"] = "\n".join(statements)
    if small.privacy:
        metadata["certificate"] = certificate(small)
    table = pa.table(columns, metadata=metadata)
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
    statements = "".join(f"\n{statement}\n" for statement in _statements(small))
    if small.privacy:  # Indented, so that no class name can end the block.
        statements += f"\n{textwrap.indent(certificate(small), '    ')}\n"
    tag, title = "dataset-distillation", "A distilled dataset"
    if small.real:
        tag, title = "coreset", "A small dataset with real images"
    soft_feature = soft_row = ""
    if small.soft_labels is not None:
        soft_feature = "  - {name: soft_labels, sequence: float32}\n"
        soft_row = "| `soft_labels` | A probability for each class. Train on them with cross-entropy. |\n"
    return f"""---
task_categories: [image-classification]
tags: [{tag}]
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
{soft_feature}---

# {title}

{len(small)} {"colour" if channels == 3 else "grey"} images of {width} x {height} pixels in {len(small.classes)} \
classes, made with boildown. Train on them, and test on real data.
{statements}
| Column | Content |
|---|---|
| `image` | 8-bit PNG |
| `label` | Its class |
| `targets` | Regression targets centred on zero, for a squared-error loss. They are not probabilities. |
{soft_row}
The source data's licence may apply: add it above as `license`. On the hub, name this file `README.md`.
"""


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
