"""Sources of many shapes, made from a few words each."""

import zlib
from pathlib import Path

import numpy as np
import pytest
from samples import encoded, write

import boildown
from boildown.core.display import as_command
from boildown.data.cache import read_path


def picture(name):
    """Noise that depends on nothing but its name."""
    return np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, (8, 8), np.uint8)


def expand(pattern):
    """`a/{b,c}` stands for `a/b` and `a/c`."""
    if "{" not in pattern:
        return [pattern]
    head, rest = pattern.split("{", 1)
    choices, tail = rest.split("}", 1)
    return [name for choice in choices.split(",") for name in expand(head + choice + tail)]


def grow(*patterns, each=3, root="d"):
    """Fill folders with pictures, and return their files."""
    files = [f"{folder}/{i}.png" for pattern in patterns for folder in expand(pattern) for i in range(each)]
    for file in files:
        write(f"{root}/{file}", encoded(picture(file)))
    return files


def table(path, header, rows):
    write(path, "".join(",".join(map(str, row)) + "\n" for row in ([header.split(",")] if header else []) + list(rows)))


def reading(source="d"):
    """The count of each class in each of the source's own splits, and the notes as one text."""
    corpus = read_path(Path(source), None)
    counts = {split: dict(zip(corpus.classes, corpus.counts(split), strict=True)) for split in corpus.parts}
    return counts, " ".join(corpus.notes)


def refusal(source="d", **options):
    """The message as the command words it."""
    with as_command(), pytest.raises(boildown.InputError) as caught:
        boildown.read(source, **options)
    return str(caught.value)
