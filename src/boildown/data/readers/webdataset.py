"""WebDataset shards: tar files in which neighbouring members that share a key are one example."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, groupby, islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from boildown.core.errors import InputError, first_few
from boildown.data.archives import TAR, members
from boildown.data.layout import BLOCK_BYTES, SPLITS, Encoded, Example, Layout, in_blocks
from boildown.data.limits import check_expansion
from boildown.data.listing import Listing, is_junk, name_of
from boildown.data.options import NO_OPTIONS, ReadOptions
from boildown.data.readers.columns import Roles, asked_for
from boildown.data.readers.images import SUFFIXES, has_image_suffix
from boildown.data.readers.naming import assign_shards, split_in

_NAMES = r"(classnames|class_names|classes)\.txt"
PATTERN = rf"{TAR}|{_NAMES}"
_PEEK = 24  # Members
_LONGEST_FIELD = 1024  # Bytes of a label or a group.
_CLASS_FIELDS = ("cls", "class", "label", "cls.txt", "class.txt", "label.txt")

Sample = dict[str, bytes]  # By field, which is all of a member's name after its first dot.


def read_webdataset(listing: Listing) -> Layout | None:
    labelled = {shard: roles for shard in listing.matching(TAR) if (roles := _first_roles(listing, shard))}
    if not labelled:
        return None
    layout, splits = Layout("WebDataset", {}), defaultdict(list)
    by_split = assign_shards(labelled, layout.notes)
    for named, shards in by_split.items():
        for shard in shards:
            roles = labelled[shard].require_label(shard)
            # Unless it is asked for, a field of splits counts only where the files' names give none.
            by_field = bool(roles.split and (len(by_split) == 1 or listing.options.split_column))
            roles.record(layout)
            layout.used.add(shard)
            for split in SPLITS if by_field else (named,):
                splits[split].append(_examples(listing, shard, roles, split if by_field else None))
    layout.splits = {split: in_blocks(chain(*examples)) for split, examples in splits.items()}
    if unread := [tar for tar in listing.matching(TAR) if tar not in labelled and split_in(tar) in ("train", None)]:
        layout.unstable.append(f"{first_few(unread)} is left out as its first images have no label. Move it out.")
    if lists := listing.matching(_NAMES):
        layout.names = listing.lines(lists[0])
        layout.used.add(lists[0])
    return layout


def _first_roles(listing: Listing, shard: str) -> Roles | None:
    """The roles of a shard's fields. A tar file whose images have no class is an archive to unpack."""
    options = listing.options
    small = takewhile(lambda member: member[1] < BLOCK_BYTES, members(listing.path(shard), shard))
    fields = [name_of(name).partition(".")[2].lower() for name, _, _ in islice(small, _PEEK)]
    if {"json", *_CLASS_FIELDS}.intersection(fields) or asked_for(set(fields), options):
        with suppress(ValueError):
            for _, sample in islice(_samples(listing, shard), 2):
                columns = {name: [value] for name, value in _row(sample, options).items()}
                roles = Roles.of(columns, options)
                if _images(sample) and (roles.label or Roles.of(columns, NO_OPTIONS).label):
                    return roles
    return None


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


def _images(sample: Sample) -> list[str]:
    """The fields that could be the image. `png` outranks `seg.png`."""
    images = [field for field in sample if has_image_suffix(field) or field.endswith("npy")]
    return [field for field in images if field in SUFFIXES] or images


def _row(sample: Sample, options: ReadOptions) -> dict[str, Any]:
    """The keys of a sample's JSON, and its other fields as text."""
    described = json.loads(sample.get("json", "{}"))
    row = dict(described) if isinstance(described, dict) else {"label": described}
    asked = options.columns.values()
    for field in sorted(sample.keys() - {"json", *_images(sample)}):
        text = sample[field][:_LONGEST_FIELD].decode(errors="replace").strip()
        row["label" if field in _CLASS_FIELDS and field not in asked else field] = (
            int(text) if re.fullmatch(r"-?[0-9]+", text) else text
        )
    return row


def _examples(listing: Listing, shard: str, roles: Roles, split: str | None) -> Iterator[Example]:
    for key, sample in _samples(listing, shard):
        images, row, where = _images(sample), _row(sample, listing.options), f"{key} in {shard}"
        if len(images) != 1:
            raise InputError(
                f"{where} has the fields {first_few(sample)}, but needs one image. "
                "Write the shard with each image next to its label."
            )
        if split is None or roles.split_of(row, where) == split:
            content = sample[images[0]]
            image = np.load(io.BytesIO(content)) if images[0].endswith("npy") else Encoded(content, where)
            label = roles.label_in(row, where) if row.keys() >= set(roles.label) else None
            yield Example(image, label, roles.group_in(row))
