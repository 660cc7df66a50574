"""Parquet files as the Hugging Face hub ships them."""

import json
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from boildown.core.errors import InputError, first_few
from boildown.data.layout import BLOCK_BYTES, SPLITS, Block, Encoded, Layout, Unfit, by_name
from boildown.data.listing import Listing, folder_of
from boildown.data.readers.columns import Roles, asked_for, plain
from boildown.data.readers.naming import assign_shards

_PEEK = 50_000  # Rows


def read_parquet(listing: Listing) -> Layout | None:
    schemas = {file: pq.read_schema(listing.path(file)) for file in listing.files}
    shards = [file for file, schema in schemas.items() if _image_columns(schema)]
    if not shards:
        file, schema = next(iter(schemas.items()))
        raise Unfit(
            f"{file} has no image column among {first_few(schema.names, 8)}. "
            "Store each image as encoded bytes, as Hugging Face datasets do."
        )
    layout = Layout("Parquet", {})
    by_split = assign_shards(shards, layout.notes)
    first = by_split.get("train", shards)[0]
    image, roles = _columns(listing, first, layout)
    # Unless it is asked for, a column of splits counts only where the files' names give none.
    if len(by_split) > 1 and not listing.options.split_column:
        roles = replace(roles, split=None)
    roles.record(layout)
    layout.names = roles.one_hot_classes() or _class_names(schemas[first]).get(roles.label[0])
    splits = defaultdict(list)
    for named, files in by_split.items():
        offset = 0
        for file in files:
            lacking = {*roles.label, roles.group, roles.split}.difference(schemas[file].names, [None])
            if lacking and named == "train":
                raise InputError(f"{file} lacks the column {first_few(lacking)}, which {first} has. Add it.")
            if lacking.intersection(roles.label):
                layout.reasons[file] = "tables without labels"
                continue
            layout.used.add(file)
            own = replace(roles, split=None) if roles.split in lacking else roles
            for split in SPLITS if own.split else (named,):
                splits[split].append(_blocks(listing, file, offset, split, image, own, layout))
            offset += pq.read_metadata(listing.path(file)).num_rows
    layout.splits = {split: chain(*blocks) for split, blocks in splits.items()}
    return layout


def _class_names(schema: pa.Schema) -> dict[str, list[str] | None]:
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    return {
        name: feature.get("names")
        for name, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }


def _image_columns(schema: pa.Schema) -> list[str]:
    def holds_files(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)

    return [field.name for field in schema if holds_files(field.type)]


def _columns(listing: Listing, name: str, layout: Layout) -> tuple[str, Roles]:
    with pq.ParquetFile(listing.path(name)) as file:
        schema, images = file.schema_arrow, _image_columns(file.schema_arrow)
        rest = [column for column in schema.names if column not in images]
        flat = [column for column in rest if not pa.types.is_nested(schema.field(column).type)]
        head = next(file.iter_batches(_PEEK, columns=flat, use_threads=False), pa.table({}))
    chosen = [column for column in images if plain(column) in ("image", "img")] or images
    if len(chosen) > 1:
        raise InputError(f"{name} has several image columns, {first_few(chosen)}. Name the one to use image.")
    if unused := [column for column in images if column != chosen[0]]:
        layout.notes.append(f"Read the images from {chosen[0]!r}, and did not use {first_few(unused)}.")
    paths = {column for column in rest if plain(column) in ("path", "file_name", "filename")}
    paths -= set(asked_for(rest, listing.options).values())
    known = head.to_pydict()
    values = {column: known.get(column, [[]] * len(head)) for column in rest if column not in paths}
    return chosen[0], Roles.of(values, listing.options, _class_names(schema)).require_label(name)


def _blocks(
    listing: Listing, name: str, offset: int, split: str, image: str, roles: Roles, layout: Layout
) -> Iterator[Block]:
    with pq.ParquetFile(listing.path(name), pre_buffer=False, buffer_size=1 << 20) as file:
        # Each file's numbers mean what its own metadata says.
        names = _class_names(file.schema_arrow).get(roles.label[0])
        wanted = [
            column for column in file.schema_arrow.names if column in (image, *roles.label, roles.group, roles.split)
        ]
        start, size = 0, min(256, max(1, BLOCK_BYTES * file.metadata.num_rows // listing.files[name]))
        split_names = _class_names(file.schema_arrow).get(roles.split or "")
        for batch in file.iter_batches(batch_size=size, columns=wanted, use_threads=False):
            numbers = {f"row {i} of {name}": offset + i for i in range(start, start + len(batch))}
            rows = dict(zip(numbers, batch.to_pylist(), strict=True))
            rows = {
                where: row for where, row in rows.items() if roles.split_of(row, where, split_names) in (split, None)
            }
            start += len(batch)
            yield Block(
                [_encoded(row[image], where, listing, name) for where, row in rows.items()],
                by_name([roles.label_in(row, where) for where, row in rows.items()], names, layout.names),
                [row.get(roles.group) for row in rows.values()] if roles.group else None,
                [numbers[where] for where in rows],
            )


def _encoded(cell: Any, where: str, listing: Listing, shard: str) -> Encoded:
    if not isinstance(cell, dict):
        return Encoded(cell or b"", where)
    if cell["bytes"] is None and cell.get("path"):
        return Encoded(listing.path(posixpath.join(folder_of(shard), cell["path"])), f"{cell['path']} ({where})")
    return Encoded(cell["bytes"] or b"", where)
