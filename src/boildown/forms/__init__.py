"""Ways of spending the storage budget."""

from boildown.core.contracts import Form
from boildown.forms.basis import Basis
from boildown.forms.haba import HaBa
from boildown.forms.pixels import Pixels
from boildown.forms.tiles import Tiles

FORMS: dict[str, type[Form]] = {"pixels": Pixels, "tiles": Tiles, "haba": HaBa, "basis": Basis}
