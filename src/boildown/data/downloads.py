"""Fetch a file whose checksum is known, going on from where a cut transfer stopped."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests
from requests.adapters import HTTPAdapter
from requests.utils import default_user_agent
from urllib3.exceptions import HTTPError
from urllib3.util import Retry

from boildown.core.progress import announce

RETRY = Retry(total=4, connect=1, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504))
_STALLS = 3  # Cut transfers that get no further than the best before them.


def matches(path: Path, checksum: str) -> bool:
    algorithm = "sha256" if len(checksum) == 64 else "md5"
    with path.open("rb") as file:
        found = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return found.hexdigest() == checksum


def download(bases: Sequence[str], path: Path, checksum: str) -> str | None:
    """Try each address in turn. Return why the last one failed, or None on success."""
    part, failure = path.with_name(f".{path.name}.part"), None  # Hidden, so that it is never read as data.
    for base in bases:
        try:
            # What an earlier run left may be the part that is wrong.
            for _ in range(1 + part.exists()):
                _complete(base + path.name, part, path.name)
                if matches(part, checksum):
                    os.replace(part, path)
                    return None
                part.unlink()
            failure = f"{path.name} arrived with the wrong checksum"
        except OSError as error:
            failure = str(error)
    return failure


def _complete(url: str, part: Path, name: str) -> None:
    if url.startswith("file:"):
        shutil.copyfile(url2pathname(urlsplit(url).path), part)
        return
    furthest = stalls = 0
    with requests.Session() as session:
        session.headers.update({"User-Agent": f"boildown {default_user_agent()}", "Accept-Encoding": "identity"})
        session.mount(url.partition(":")[0] + "://", HTTPAdapter(max_retries=RETRY))
        while not _append(session, url, part, name):
            stalls, furthest = stalls + (part.stat().st_size <= furthest), max(furthest, part.stat().st_size)
            if stalls == _STALLS:
                raise OSError(f"the transfer of {name} was cut after {furthest:,} bytes, and the next run resumes it")


def _append(session: requests.Session, url: str, part: Path, name: str) -> bool:
    """Fetch what `part` lacks, and return whether the transfer reached its end."""
    have = part.stat().st_size if part.exists() else 0
    with session.get(url, headers={"Range": f"bytes={have}-"} if have else {}, stream=True, timeout=20) as reply:
        if have and reply.status_code == requests.codes.range_not_satisfiable:
            return True
        reply.raise_for_status()
        with part.open("ab" if reply.status_code == requests.codes.partial_content else "wb") as file:
            total = file.tell() + int(reply.headers.get("Content-Length", 0))
            try:
                # Some servers call a .gz file gzip-encoded, but the checksum is that of its stored bytes.
                for chunk in reply.raw.stream(1 << 18, decode_content=False):
                    file.write(chunk)
                    announce("Downloading", file.tell() / total if total >= file.tell() else None, name)
            except HTTPError:
                return False
    return True
