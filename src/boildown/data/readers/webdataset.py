"""WebDataset shards: tar files in which neighbouring members that share a key are one example."""

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from boildown.core.errors import InputError, first_few
from boildown.data.archives import TAR, members
from boildown.data.layout import BLOCK_BYTES, Encoded, Example, Layout, in_blocks
from boildown.data.limits import check_expansion
from boildown.data.listing import Listing, is_junk, name_of
from boildown.data.readers.columns import Roles
from boildown.data.readers.images import SUFFIXES, has_image_suffix
from boildown.data.readers.naming import assign_shards

_NAMES = r"(classnames|class_names|classes)\.txt"
PATTERN = rf"{TAR}|{_NAMES}"
_PEEK = 24  # Members
_CLASS_FIELDS = ("cls", "class", "label", "cls.txt", "class.txt", "label.txt")

Sample = dict[str, bytes]  # By field, which is all of a member's name after its first dot.


def read_webdataset(listing: Listing) -> Layout | None:
    labelled = [shard for shard in listing.matching(TAR) if _has_labels(listing, shard)]
    if not labelled:
        return None
    layout = Layout("WebDataset", {})
    for split, files in assign_shards(labelled, layout.notes).items():
        layout.splits[split] = in_blocks(example for file in files for example in _examples(listing, file, layout))
        layout.used.update(files)
    if lists := listing.matching(_NAMES):
        layout.names = listing.lines(lists[0])
        layout.used.add(lists[0])
    return layout


def _has_labels(listing: Listing, shard: str) -> bool:
    """Any other tar file is an archive to unpack."""
    small = takewhile(lambda member: member[1] < BLOCK_BYTES, members(listing.path(shard), shard))
    head = [name for name, _, _ in islice(small, _PEEK)]
    if any(name.lower().endswith((".json", *(f".{field}" for field in _CLASS_FIELDS))) for name in head):
        with suppress(ValueError):
            for _, sample in islice(_samples(listing, shard), 2):
                if any(map(_is_image, sample)) and Roles.of(_columns(sample)).label:
                    return True
    return False


def _samples(listing: Listing, shard: str) -> Iterator[tuple[str, Sample]]:
    def fields() -> Iterator[tuple[str, str, bytes]]:
        total = 0
        for name, size, open_member in members(listing.path(shard), shard):
            check_expansion(Path(shard), total := total + size, listing.files[shard])
            if not is_junk(name_of(name)) and (file := open_member()):
                field = name_of(name).partition(".")[2]
                yield name.removesuffix(f".{field}"), field.lower(), file.read()

    for key, own in groupby(fields(), key=lambda member: member[0]):
        yield key, {field: content for _, field, content in own}


def _columns(sample: Sample) -> dict[str, list[Any]]:
    """A sample's fields and the keys of its JSON, as a table of one row."""
    described = json.loads(sample.get("json", "{}"))
    row = dict(described) if isinstance(described, dict) else {"label": described}
    for field, content in sample.items():
        if field in _CLASS_FIELDS:
            text = content.decode().strip()
            row["label"] = int(text) if text.removeprefix("-").isdecimal() else text
        elif field != "json" and not _is_image(field):
            row[field] = content.decode(errors="replace") if field == "group" else None
    return {name: [value] for name, value in row.items()}


def _examples(listing: Listing, shard: str, layout: Layout) -> Iterator[Example]:
    roles = None
    for key, sample in _samples(listing, shard):
        images = [field for field in sample if _is_image(field)]
        images, others = [field for field in images if field in SUFFIXES] or images, images
        if len(images) != 1:
            raise InputError(
                f"{key} in {shard} has the fields {first_few(sample)}, but needs one image. "
                "Write the shard with each image next to its label."
            )
        columns = _columns(sample) | {field: [None] for field in others if field != images[0]}
        if roles is None or not roles.label:
            roles = Roles.of(columns)
            layout.notes += roles.notes()
        label, group = (columns.get(name or "", [None])[0] for name in (next(iter(roles.label), None), roles.group))
        content = sample[images[0]]
        image = np.load(io.BytesIO(content)) if images[0].endswith("npy") else Encoded(content, f"{key} in {shard}")
        yield Example(image, label, group)


def _is_image(field: str) -> bool:
    return has_image_suffix(field) or field.endswith("npy")
