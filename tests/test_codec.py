"""Packing, rounding and the parser of set files."""

import json
import math
import random
import tracemalloc
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from samples import rng
from scipy.fft import idctn
from torch.testing import assert_close

import boildown
from boildown.core import packing, tensorfile
from boildown.forms.basis import Basis
from boildown.forms.tiles import Tiles
from boildown.ops import codec
from boildown.ops.codec import Coded, Grid, few_digits
from boildown.ops.whitening import Whitening
from boildown.sets import expansion
from boildown.sets.storage import Storage

LIMIT = 1 << 30


def again(tensor):
    table, packed = packing.pack({"x": tensor})
    return packing.unpack(json.loads(json.dumps(table)), packed, LIMIT)["x"], len(packed)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
@given(data=st.data())
def test_packing_keeps_every_bit(dtype, data):
    array = data.draw(arrays.arrays(dtype, arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=6)))
    found = again(torch.from_numpy(array))[0].numpy()
    assert (found.shape, found.dtype, found.tobytes()) == (array.shape, array.dtype, array.tobytes())


def test_a_large_tensor_is_packed_in_blocks(monkeypatch):
    monkeypatch.setattr(packing, "_BLOCK_VALUES", 2000)
    images = torch.randint(20, (11, 3, 16, 16), generator=rng()).cumsum(3) / 255
    images[4] = torch.rand(3, 16, 16, generator=rng())
    assert len(packing.pack({"x": images})[0][0][3]) == 6 and torch.equal(again(images)[0], images)


@pytest.mark.parametrize("deviation", [0.3, 1, 10])
def test_whole_numbers_pack_to_near_their_entropy(deviation):
    integers = (deviation * torch.randn(100_000, generator=rng())).round().int()
    counts = integers.unique(return_counts=True)[1]
    entropy = float(-(counts * (counts / len(integers)).log2()).sum() / 8)
    assert entropy < again(integers)[1] < 1.1 * entropy


def test_smooth_eight_bit_pictures_take_far_less_than_a_byte_a_value():
    ramps = torch.arange(64)[:, None] + 2 * torch.arange(64) + torch.randint(2, (4, 3, 64, 64), generator=rng())
    found, size = again(ramps / 255)
    assert torch.equal(found, ramps / 255) and size < ramps.numel() / 3


def test_few_digits_rounds_to_the_nearest_short_number():
    assert few_digits(torch.tensor([1.2, 1.3, 1.8, 0.07, 40.1]), 1).tolist() == [1, 1.5, 2, 0.0625, 48]


def coded_pictures(shape=(3, 12, 20)):
    colours = torch.linalg.qr(torch.randn(3, 3, generator=rng())).Q
    grid = Grid(few_digits(torch.rand(shape, generator=rng()) + 0.5, 1), 0.01, colours, torch.full((3, 1, 1), 0.4))
    images = torch.rand(5, *shape, generator=rng())
    return images, Coded.of(images, grid)


def test_pictures_decode_as_scipy_does_and_within_half_a_step():
    images, coded = coded_pictures()
    grid = coded.grid
    spectra = (grid.in_steps(images).round() * grid.steps * grid.unit).double().numpy()
    wanted = np.einsum("ck,nkhw->nchw", grid.colours.numpy(), idctn(spectra, axes=(2, 3), norm="ortho")) + 0.4
    assert_close(coded.values(), torch.from_numpy(wanted).float(), atol=5e-5, rtol=0)
    assert 0.45 < (grid.in_steps(coded.values()) - grid.in_steps(images)).abs().max() < 0.51


def test_decoding_does_not_depend_on_the_order_of_any_sum(monkeypatch):
    spectra, colours = torch.randn(2, 3, 512, 9, generator=rng()), coded_pictures()[1].grid.colours
    usual, product, orders = codec._exact_pictures(spectra, colours), torch.Tensor.__matmul__, []

    def shuffled(left, right):
        orders.append(order := torch.randperm(left.shape[-1], generator=rng()))
        return product(left[..., order], right[..., order, :])

    monkeypatch.setattr(torch.Tensor, "__matmul__", shuffled)
    assert torch.equal(codec._exact_pictures(spectra, colours), usual) and len(orders) >= 3


def test_no_cosine_is_so_near_a_tie_that_another_maths_library_could_round_it_otherwise():
    for side in range(2, 513):
        waves = math.sqrt(2 / side) * np.cos(np.pi * np.arange(1, side + 1) / (2 * side))
        largest = max(waves[0], math.sqrt(2 / side) * (side & (side - 1) > 0))  # Only other sides reach a whole wave.
        mantissa, exponent = math.frexp(largest)
        scaled = np.append(waves, side**-0.5) * 2.0 ** (codec._MATRIX_BITS - exponent)
        assert np.abs(scaled % 1 - 0.5).min() > 1e-7 and 0.5 + 1e-9 < mantissa < 1 - 1e-9, side


def test_the_measured_gains_are_those_of_a_spectral_whitening():
    images = torch.rand(300, 3, 6, 8, generator=rng()).cumsum(3) * torch.tensor([1, 0.5, 0.2])[:, None, None]
    whitening = Whitening.standardising([images]).with_spectral([images], absolute=True)
    assert_close(codec.spectral_space(whitening, images, images.device).gains, whitening.gains, rtol=1e-2, atol=0)


def forged(path, change):
    """Let `change` edit a file's JSON and inflated values, and give the result a checksum to match."""
    text, values = (zlib.decompress(load_file(path)[name].numpy().tobytes(), -15) for name in ("json", "values"))
    change(document := json.loads(text), values := bytearray(values))
    parts = {"json": json.dumps(document).encode(), "values": bytes(values)}
    tensors = {name: torch.tensor(list(zlib.compress(part, 1, -15)), dtype=torch.uint8) for name, part in parts.items()}
    with safe_open(path, "pt") as file:
        header = {"kind": "set", "version": json.loads(file.metadata()["boildown"])["version"]}
    header["sha256"] = tensorfile._checksum(header, tensors)
    save_file(tensors, "forged.safetensors", {"boildown": json.dumps(header)})
    return "forged.safetensors"


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        if key not in ("made_with", "protocol", "history"):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])


ODD = [
    None,
    True,
    -1,
    0,
    1,
    2,
    7,
    513,
    10**9,
    10**30,
    0.5,
    math.inf,
    math.nan,
    "",
    "int32",
    "haba",
    [],
    {},
    [10**9] * 3,
]
ODD += [[0, 10**18], {"$tensor": "labels"}, {"$tensor": "whitening/mean"}, {"palette": [10**9, 0], "integers": [0]}]


@pytest.mark.parametrize("name", ["bytes", "merged", "haba", "basis"])
def test_a_mangled_file_opens_sound_or_is_refused_with_a_message(name):
    chance, outcomes = random.Random(name), set()

    def mangle(document, values):
        for _ in range(chance.choice([1, 1, 2])):
            node, key = chance.choice(list(places(document)))
            match chance.randrange(6):
                case 0 if values:
                    values[chance.randrange(len(values))] = chance.randrange(256)
                case 1:
                    del values[chance.randrange(len(values) + 1) :]
                case 2:
                    del node[key]
                case 3:
                    other, at = chance.choice(list(places(document)))
                    node[key] = json.loads(json.dumps(other[at]))
                case _:
                    node[key] = json.loads(json.dumps(chance.choice(ODD)))

    for _ in range(150):
        try:
            small = boildown.load(forged(Path(__file__).with_name("format2") / f"{name}.safetensors", mangle))
        except boildown.InputError as error:
            outcomes.add("refused")
            assert "forged.safetensors" in str(error) and "checksum" not in str(error)
        else:
            outcomes.add("opened")
            assert small.images.shape == (len(small.targets), *small.shape) and small.images.isfinite().all()
    assert outcomes == {"opened", "refused"}


@pytest.mark.parametrize(
    ("shape", "zeros", "reason"),
    [([10**5] * 3, 0, "would unpack to"), ([10**8], 0, "end too soon"), ([1], 1 << 24, "past the limit")],
)
def test_sizes_that_a_file_claims_are_checked_before_memory_is_taken(shape, zeros, reason):
    packed = packing.deflate([bytes(zeros)])
    tracemalloc.start()
    with pytest.raises(ValueError, match=reason):
        packing.unpack([["x", "int32", shape, [{"integers": [0]}]]], packed, LIMIT)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


def test_a_number_without_end_is_refused():
    with pytest.raises(ValueError, match="too long"):
        packing.unpack([["x", "int64", [1], [{"integers": [0]}]]], packing.deflate([b"\xff" * 1000]), LIMIT)


def test_json_that_inflates_past_all_measure_is_refused(small):
    replace(small, made_with=small.made_with | {"note": " " * (1 << 23)}).save("set.safetensors")
    with pytest.raises(boildown.InputError, match="past the limit"):
        boildown.load("set.safetensors")


@pytest.mark.parametrize("change", [{"mixtures": torch.zeros(6, 3, 8, 2)}, {"std": torch.ones(9, 1, 1, 1, 1)}])
def test_codes_whose_axes_would_multiply_are_refused_before_they_are_decoded(change, monkeypatch):
    content = tensorfile.read(Path(__file__).with_name("format2") / "basis.safetensors", "set", 2)
    tensorfile.write(Path("set.safetensors"), "set", 2, content | {"codes": content["codes"] | change}, packed=True)
    monkeypatch.setattr(Basis, "decode", lambda *_: pytest.fail("It was decoded."))
    with pytest.raises(boildown.InputError, match="does not fit"):
        boildown.load("set.safetensors")


def test_a_tiny_file_cannot_claim_a_gigabyte_of_pictures(small, monkeypatch):
    small.save(path := Path("set.safetensors"))
    claims = {"form": "tiles", "shape": [3, 512, 512], "codes": {"tiles": torch.zeros(340, 3, 1, 1)}}
    claims["labels"] = torch.zeros(340, dtype=torch.int64)
    tensorfile.write(path, "set", 3, tensorfile.read(path, "set", 3) | claims, packed=True)
    monkeypatch.setattr(Tiles, "decode", lambda *_: pytest.fail("It was decoded."))
    with pytest.raises(boildown.InputError, match="would unpack to 1,069,547,520 bytes"):
        boildown.load(path)


def test_many_merged_parts_that_share_one_tensor_count_in_full(small):
    boildown.merge(small, small, output="set.safetensors")

    def repeat(document, _):
        document[0] |= {"shape": [3, 512, 512], "pieces": document[0]["pieces"] * 100}

    with pytest.raises(boildown.InputError, match="would unpack to"):
        boildown.load(forged("set.safetensors", repeat))


@pytest.mark.parametrize("modest", [1000, 1 << 30])
def test_a_set_that_packs_past_the_limit_of_loading_is_padded_so_that_it_opens(small, monkeypatch, modest):
    monkeypatch.setattr(expansion, "_FREE_BYTES", 1000)
    monkeypatch.setattr(expansion, "FREE_EXPANSION", modest)
    flat = replace(small, shape=(3, 512, 512), storage=Storage.of_pixels(torch.zeros(6, 3, 512, 512)))
    flat.save("set.safetensors")
    assert torch.equal(boildown.load("set.safetensors").images, flat.images)
    assert flat.file_size() == Path("set.safetensors").stat().st_size < flat.images.nbytes / 100
