"""Facts about a set that its report shows but its file must not hold, as equal runs would not give equal bytes."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from boildown.core.errors import InputError
from boildown.core.files import atomic, cache_folder
lazy from boildown.sets.distilled import DistilledSet


def _file(topic: str, small: DistilledSet) -> Path:
    return cache_folder("notes") / f"{small.digest()}-{topic}.json"


def remember(topic: str, small: DistilledSet, note: object) -> None:
    with suppress(OSError, InputError), atomic(_file(topic, small)) as temporary:
        temporary.write_text(json.dumps(note))


def recall(topic: str, small: DistilledSet) -> Any:
    with suppress(OSError, ValueError):
        return json.loads(_file(topic, small).read_text())
    return None
