"""What an export of a private set says of its guarantee."""

import json

from boildown.core.guarantee import UNITS
from boildown.privacy.mechanism import noise_multiplier
from boildown.sets.distilled import DistilledSet


def certificate(small: DistilledSet) -> str:
    """As JSON. It holds only what the set's file does."""
    privacy = small.privacy
    assert privacy is not None
    public = ["the class names and their order", "the image shape", "the layout of the source"]
    if small.protocol.backbone:
        public.append(f"the pretrained models, {small.protocol.recipe.network}")
    versions = dict.fromkeys(str(part.get("version", "not recorded")) for part in small.parts)
    facts = {
        "epsilon": privacy["epsilon"],
        "delta": privacy["delta"],
        "unit": privacy["unit"],
        "neighbours": f"{UNITS[privacy['unit']]}, added or removed",
        "mechanism": "Gaussian noise on sums, to which a unit adds a length of at most 1",
        "noise_multiplier": round(noise_multiplier(privacy["epsilon"], privacy["delta"]), 4),
        "releases": small.origin.fingerprints,
        "public": public,
        "classes": small.classes,
        "shape": list(small.shape),
        "version": ", ".join(versions),
    }
    return json.dumps(facts, indent=1)
