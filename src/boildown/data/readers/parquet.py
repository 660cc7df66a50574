"""Parquet files as the Hugging Face hub ships them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from boildown.core.errors import InputError, first_few
from boildown.data.layout import BLOCK_BYTES, Block, Encoded, Layout, split_in, split_named
from boildown.data.listing import Listing
from boildown.data.readers.columns import label_column, named_label, plain


def read_parquet(listing: Listing, strict: bool) -> Layout | None:
    """Unless `strict`, Parquet files without images are taken to be someone else's business."""
    paths = listing.matching(r".*\.parquet")
    shards = [path for path in paths if _image_columns(pq.read_schema(path))]
    if not shards:
        if strict and not all(path.stem == "metadata" for path in paths):
            raise InputError(
                f"{paths[0].name} has no image column among {first_few(pq.read_schema(paths[0]).names, 8)}. "
                "Store each image as encoded bytes, as Hugging Face datasets do."
            )
        return None
    by_split = defaultdict(list)
    for path in shards:
        by_split[_split(path.relative_to(listing.root))].append(path)
    # Beside a named training split, others (such as `unlabeled` or `extra`) are not training data.
    unnamed = by_split.pop(None, [])
    layout = Layout("Parquet", {})
    if "train" in by_split:
        layout.skipped["Parquet files of no known split"] = len(unnamed)
    elif unnamed:
        by_split["train"] = unnamed
    training = by_split.get("train") or shards
    if len(folders := {path.parent for path in training if "=" not in path.parent.name}) > 1:
        raise InputError(f"Found several Parquet datasets, in {first_few(f.name for f in folders)}. Pass one folder.")
    schema = pq.read_schema(training[0])
    image, label = _columns(schema, training[0].name)
    layout.names = _features(schema).get(label, {}).get("names")
    layout.splits = {str(split): _blocks(files, image, label, layout) for split, files in by_split.items()}
    return layout


def _split(path: Path) -> str | None:
    folders = (split_named(part) for part in reversed(path.parts[:-1]))
    return split_in(re.sub(r"-\d+-of-\d+.*", "", path.stem)) or next(filter(None, folders), None)


def _features(schema: pa.Schema) -> dict[str, Any]:
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    return {name: feature for name, feature in features.items() if isinstance(feature, dict)}


def _image_columns(schema: pa.Schema) -> list[str]:
    def holds_files(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)

    return [field.name for field in schema if holds_files(field.type)]


def _columns(schema: pa.Schema, where: str) -> tuple[str, str]:
    images = _image_columns(schema)
    if len(images) > 1:
        images = [name for name in images if plain(name) in ("image", "img")] or images
    if len(images) > 1:
        raise InputError(f"{where} has several image columns, {first_few(images)}. Name the one to use image.")
    declared = [name for name, feature in _features(schema).items() if feature.get("_type") == "ClassLabel"]
    rest = [name for name in schema.names if name not in _image_columns(schema) and not name.startswith("__index")]
    if not declared and not named_label(rest):
        rest = [name for name in rest if plain(name) not in ("id", "index", "idx", "path", "file_name", "filename")]
    return images[0], label_column(declared or rest, where)


def _blocks(paths: list[Path], image: str, label: str, layout: Layout) -> Iterator[Block]:
    for path in paths:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
            if label not in file.schema_arrow.names:
                layout.skipped["images without a label"] += file.metadata.num_rows
                continue
            # Each file's numbers mean what its own metadata says.
            names = _features(file.schema_arrow).get(label, {}).get("names")
            own = dict(enumerate(names)) if names and names != layout.names else {}
            row, size = 0, min(256, max(1, BLOCK_BYTES * file.metadata.num_rows // path.stat().st_size))
            for batch in file.iter_batches(batch_size=size, columns=[image, label], use_threads=False):
                cells = batch.column(image).to_pylist()
                files = [_encoded(cell, path, row + i) for i, cell in enumerate(cells)]
                labels = batch.column(label).to_pylist()
                yield Block(files, [own.get(value, value) for value in labels] if own else labels)
                row += len(cells)


def _encoded(cell: Any, path: Path, row: int) -> Encoded:
    name = f"row {row} of {path.name}"
    if not isinstance(cell, dict):
        return Encoded(cell or b"", name)
    if cell["bytes"] is None and cell.get("path"):
        return Encoded(str(path.parent / cell["path"]), f"{cell['path']} ({name})")
    return Encoded(cell["bytes"] or b"", name)
