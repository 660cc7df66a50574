"""Networks' answers on a test split, kept on disk. Without the cache, work is only repeated."""

import json
from contextlib import suppress

import torch
from torch import Tensor

from boildown.core.errors import InputError
from boildown.core.files import cache_folder, write_text


def read(key: str) -> Tensor | None:
    with suppress(InputError, OSError, ValueError):
        return torch.tensor(json.loads((cache_folder("answers") / f"{key}.json").read_text()))
    return None


def write(key: str, answers: Tensor) -> None:
    with suppress(InputError, OSError):
        write_text(cache_folder("answers") / f"{key}.json", json.dumps(answers.tolist()))
