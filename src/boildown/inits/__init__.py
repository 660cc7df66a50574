"""What a set starts from: real images that a selector picks, or synthetic ones."""

import torch
from torch import Generator, Tensor

from boildown.core.contracts import Init, Members, Selection, Selector
from boildown.inits import greedy, sensitivity, synthetic

SELECTORS: dict[str, Selector] = {
    "random": greedy.random,
    "herding": greedy.herding,
    "kcenter": greedy.kcenter,
    "kmeans": greedy.nearest_to_centres,
    "ntk-coreset": sensitivity.ntk_coreset,
    "lightweight-coreset": sensitivity.lightweight_coreset,
}


def select_members(selector: Selector, members: Members, count: int, rng: Generator) -> Selection:
    """Pick `count` distinct images of a class, or all that it has."""
    everyone = torch.arange(len(members))
    rows = everyone[:, None].float() if selector is greedy.random else members.features(everyone)
    return selector(rows - rows.mean(0), min(count, len(members)), rng)


def filled_up(images: Tensor, count: int, members: Members, rng: Generator) -> Tensor:
    """A small class's picks, repeated until there are `count`."""
    if len(images) == count:
        return images
    # Exact repeats would get equal gradients and never part.
    repeats = images[torch.arange(count - len(images)) % len(images)]
    return torch.cat([images, repeats.lerp(synthetic.noise(members, len(repeats), rng), 0.1)])


INITS: dict[str, Init] = {"centres": synthetic.centres, "noise": synthetic.noise}
# Each is a method and an init. `grow` works on all classes at once, and so is no `Selector`.
REAL_STARTS = (*SELECTORS, "grow")
