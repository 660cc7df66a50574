"""The loss over a run, in a bounded number of points."""

from typing import Any

from torch import nn

_MOST_POINTS = 200


class History(nn.Module):
    """Means over equal stretches of steps. When there are too many, neighbours merge."""

    def __init__(self) -> None:
        super().__init__()
        self.state: dict[str, Any] = {"stretch": 1, "losses": [], "pending": []}

    def get_extra_state(self) -> dict[str, Any]:
        return self.state

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.state = state

    def add(self, loss: float) -> None:
        stretch, losses, pending = self.state["stretch"], self.state["losses"], [*self.state["pending"], loss]
        if len(pending) == stretch:
            losses, pending = [*losses, sum(pending) / stretch], []
        if len(losses) == _MOST_POINTS:
            stretch, losses = 2 * stretch, [(a + b) / 2 for a, b in zip(losses[::2], losses[1::2], strict=True)]
        self.state = {"stretch": stretch, "losses": losses, "pending": pending}

    def points(self) -> list[tuple[int, float]]:
        """Each stretch's last step, with its mean loss."""
        return [((i + 1) * self.state["stretch"], float(f"{loss:.5g}")) for i, loss in enumerate(self.state["losses"])]
