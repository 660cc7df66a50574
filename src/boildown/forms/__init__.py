"""Ways of spending the storage budget."""

from boildown.core.contracts import Form
from boildown.forms.pixels import Pixels

FORMS: dict[str, type[Form]] = {"pixels": Pixels}
