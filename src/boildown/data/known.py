"""Datasets that have a name: where they come from, and their checksums."""

import os
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from boildown.core.errors import InputError
from boildown.core.files import cache_folder
from boildown.data.downloads import download, matches
from boildown.data.keeping import writing
from boildown.data.listing import stamp_of


class Known(NamedTuple):
    bases: tuple[str, ...]
    files: dict[str, str]  # Name, and its SHA-256 or MD5.
    classes: tuple[str, ...] | None = None


_TORONTO, _FASTAI = ("https://www.cs.toronto.edu/~kriz/",), ("https://s3.amazonaws.com/fast-ai-imageclas/",)
KNOWN = {
    "mnist": Known(
        ("https://ossci-datasets.s3.amazonaws.com/mnist/", "https://storage.googleapis.com/cvdf-datasets/mnist/"),
        {
            "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        },
    ),
    "fashion-mnist": Known(
        (
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        ),
        {
            "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        },
        ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ),
    "cifar10": Known(
        _TORONTO, {"cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"}
    ),
    "cifar100": Known(
        _TORONTO, {"cifar-100-binary.tar.gz": "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"}
    ),
    "tiny-imagenet": Known(
        ("https://cs231n.stanford.edu/", "http://cs231n.stanford.edu/"),
        {"tiny-imagenet-200.zip": "6198c8ae015e2b3e007c7841da39ec069199b9aa3bfa943a462022fe5e43c821"},
    ),
    "cub200": Known(
        ("https://data.caltech.edu/records/65de6-vp158/files/",),
        {"CUB_200_2011.tgz": "97eceeb196236b17998738112f37df78"},
    ),
    "imagenette": Known(_FASTAI, {"imagenette2-160.tgz": "e793b78cc4c9e9a4ccc0c1155377a412"}),
    "imagewoof": Known(_FASTAI, {"imagewoof2-160.tgz": "3d200a7be99704a0d7509be2a9fbfe15"}),
}
NAMES = ("digits", *KNOWN)


def fetch(name: str) -> Path:
    """Return the folder that holds a known dataset's checked files, downloading those that are missing."""
    known, folder = KNOWN[name], cache_folder("downloads") / name
    mirror = os.environ.get("BOILDOWN_MIRROR")
    bases = (f"{mirror.rstrip('/')}/{name}/",) if mirror else known.bases
    checked, paths = folder.with_suffix(".checked"), [str(folder / file) for file in known.files]
    if checked.exists() and checked.read_text() == stamp_of(paths):
        return folder
    with writing(folder.parent), FileLock(folder.with_suffix(".lock")):
        folder.mkdir(exist_ok=True)
        for file, checksum in known.files.items():
            if (folder / file).exists():
                if not matches(folder / file, checksum):
                    raise InputError(
                        f"{folder / file} does not have the published checksum. Delete it to download it again, "
                        "or pass its folder as the data to use it as it is."
                    )
            elif failure := download(bases, folder / file, checksum):
                missing = ", ".join(bases[0] + other for other in known.files if not (folder / other).exists())
                raise InputError(f"Cannot download {name}: {failure}. Fetch {missing} yourself, into {folder}.")
        checked.write_text(stamp_of(paths))
    return folder
