"""Bring the content of older set files up to the current format."""

from dataclasses import asdict, replace
from typing import Any

from boildown.core.protocol import Protocol, is_backbone, probe
from boildown.core.recipe import Recipe
from boildown.data.rescaling import SourceScale

_SELECTORS = ("random", "herding", "kcenter", "kmeans", "ntk-coreset", "lightweight-coreset")  # Of formats 1 and 2.


def from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Format 1 stored a recipe alone. Which protocol it came from shows in its loss, network and width."""
    recipe, made = Recipe(**content.pop("recipe")), content["made_with"]
    if is_backbone(recipe.network):
        protocol = replace(probe(recipe.network), recipe=recipe)
    elif recipe.loss == "ce":
        whitening = made.get("parts", [made])[0].get("settings", {}).get("whitening", "none")
        soft = content["learned"] is not None and bool(made.get("imported"))
        protocol = Protocol("dc", replace(recipe, loss="soft-ce") if soft else recipe, whitening, hard_labels=not soft)
    else:
        name = "rfad" if recipe.network == "conv-rfad" else "frepo" if recipe.width == 128 else "quick"
        protocol = Protocol(name, recipe, "zca")
    if "preset" in made:  # The protocol has taken the place of the setting that chose a recipe.
        made["settings"].pop("recipe", None)
        made |= {"protocol": protocol.name, "changed": [key for key in made["changed"] if key != "recipe"]}
    return from_format_2(content | {"protocol": asdict(protocol), "rounded": None, "privacy": None})


def from_format_2(content: dict[str, Any]) -> dict[str, Any]:
    """Pictures were cut from the centre, and `plain` took as many updates for any size."""
    made, protocol = content["made_with"], content["protocol"]
    if protocol["name"] == "plain":
        protocol["recipe"]["steps_grow"] = True
    content["origin"] |= {"fit": "centre", "scale": asdict(SourceScale.inferred(content["pixel_range"]))}
    return content | {"real": any(part.get("method") in _SELECTORS for part in made.get("parts", [made]))}
