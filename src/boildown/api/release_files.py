"""Where a private run finds and keeps its release: the user's files, and one beside the output for resuming."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from boildown.core.errors import InputError
from boildown.core.files import PathLike, claim_output
from boildown.engine.checkpoint import RELEASE, Checkpoint, path_for, refuse_unfinished
from boildown.privacy.released import Released, require_alike


@dataclass(frozen=True)
class ReleaseFiles:
    guarantee: dict[str, float] | None  # As asked for. A release that exists has its own.
    named: list[Path]
    output: Path | None

    @staticmethod
    def of(
        guarantee: dict[str, float] | None,
        release: PathLike | Sequence[PathLike] | None,
        output: Path | None,
    ) -> ReleaseFiles:
        given = [release] if isinstance(release, str | os.PathLike) else release or []
        named = [Path(one).expanduser() for one in given]
        own = [output, output.with_suffix(".png"), path_for(output), path_for(output, RELEASE)] if output else []
        if taken := [path for path in named if path.resolve() in map(Path.resolve, own)]:
            raise InputError(f"The run itself writes {taken[0]}, so the release would be lost. Give it another name.")
        return ReleaseFiles(guarantee, named, output)

    def releases(self) -> list[Released]:
        """Those that exist. If there are none, the run may make one."""
        given = self._given()
        if self.output and not path_for(self.output, RELEASE).exists():
            refuse_unfinished(self.output)
        kept = self._resumed(given)
        return given or [Released(**content) for content in kept.get("releases", ())]

    def surrogate(self, releases: Sequence[Released]) -> Tensor | None:
        return self._resumed(releases).get("images")

    def keep(self, releases: Sequence[Released], images: Tensor | None = None) -> None:
        if self.named and not self.named[0].exists():
            releases[0].save(self.named[0])
        if self.output:
            content = {"releases": [] if self.named else list(map(vars, releases)), "images": images}
            Checkpoint(self.output, self._identity(releases), RELEASE).write(content)

    def differs(self, what: str) -> InputError:
        if self.named:
            return InputError(
                f"The release {self.named[0]} differs in {what}. To use it, leave that out. To spend the budget on "
                "another release, name a new file."
            )
        return InputError(
            f"An unfinished run at this output differs in {what}. Repeat its command to finish it. Delete "
            f"{self.output}.{RELEASE} and any checkpoint to start again, or choose another output."
        )

    def _given(self) -> list[Released]:
        if len(self.named) == 1 and not self.named[0].exists() and self.guarantee:
            claim_output(self.named[0], overwrite=False)
            return []
        if missing := [path for path in self.named if not path.exists()]:
            raise InputError(
                f"There is no release at {missing[0]}. Check the path, or make it with the data, --epsilon and that "
                "one --release."
            )
        require_alike(given := list(map(Released.load, self.named)))
        for epsilon, delta in ((one.privacy["epsilon"], one.privacy["delta"]) for one in given):
            if self.guarantee and (epsilon != self.guarantee["epsilon"] or delta > self.guarantee["delta"]):
                raise self.differs(f"--epsilon or --delta, which are {epsilon:g} and {delta:g}")
        return given

    def _resumed(self, given: Sequence[Released]) -> dict[str, Any]:
        return (self.output and Checkpoint(self.output, self._identity(given), RELEASE).read()) or {}

    def _identity(self, releases: Sequence[Released]) -> dict[str, Any]:
        if self.named:
            return {"release": [one.name for one in releases]}
        return dict(self.guarantee or {})
