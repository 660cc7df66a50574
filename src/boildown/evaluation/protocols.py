"""The fixed rulers. Never tune them."""

from dataclasses import dataclass, replace

from boildown.core.errors import choose
from boildown.core.recipe import Recipe, dc_recipe, frepo_recipe, probe_recipe, quick_recipe
from boildown.networks.pretrained import is_backbone
from boildown.sets.distilled import DistilledSet

NAMES = ("quick", "frepo", "dc", "krr")
KRR_RIDGE = 1e-6


@dataclass(frozen=True)
class Protocol:
    name: str
    recipe: Recipe
    whitening: str
    ridge_head: bool = False

    def with_network(self, network: str) -> "Protocol":
        if is_backbone(network):
            return Protocol("probe", probe_recipe(network), "none")
        return replace(self, recipe=replace(self.recipe, network=network))

    def suited_to(self, small: DistilledSet) -> "Protocol":
        """A set that was made for a frozen backbone is scored on it, unless another network is named."""
        return self.with_network(small.recipe.network) if is_backbone(small.recipe.network) else self


def protocol_for(name: str, small: DistilledSet, flip: bool | None = None) -> Protocol:
    """A protocol depends on the set only through its shape and size, except as the MTT paper has it under `dc`."""
    channels, made = small.shape[0], small.made_with
    wide = frepo_recipe(channels, len(small))
    dc_whitening = "zca-absolute" if made.get("settings", {}).get("whitening") == "zca-absolute" else "none"
    protocols = (
        Protocol("quick", quick_recipe(channels), "zca"),
        Protocol("frepo", wide, "zca"),
        Protocol("dc", dc_recipe(small.recipe.lr) if made["method"] == "mtt" else dc_recipe(), dc_whitening),
        Protocol("krr", wide, "zca", ridge_head=True),
    )
    chosen = choose("protocol", name, {protocol.name: protocol for protocol in protocols})
    return chosen if flip is None else replace(chosen, recipe=replace(chosen.recipe, flip=flip))
