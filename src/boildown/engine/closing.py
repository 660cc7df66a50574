"""Round a finished run's values, clear them of near-copies, and make the set within its budget."""

from functools import partial

import torch

from boildown.core.contracts import FLOAT_BITS, Form
from boildown.data.dataset import Data
from boildown.data.generated import StandIn
from boildown.engine.copies import remove_copies
from boildown.engine.loop import Distiller
from boildown.engine.packaging import finished
from boildown.engine.plan import Plan
from boildown.forms.rounded import Rounded
from boildown.inits import SELECTORS
from boildown.ops.codec import spectral_space
from boildown.sets.distilled import DistilledSet
from boildown.training.statistics import compact_whitening


def checks_copies(plan: Plan, data: Data) -> bool:
    """A set that starts from real images is meant to keep them, and a private run's data holds none."""
    return plan.settings.init not in SELECTORS and not isinstance(data, StandIn)


def rounded(plan: Plan, data: Data, distiller: Distiller) -> Form:
    """Give the distiller a form that holds its values as the file will, and return it."""
    form = distiller.form
    if not (isinstance(form, Rounded) or plan.task.protocol.eight_bit or plan.settings.bits == FLOAT_BITS):
        with torch.no_grad():
            space = distiller.real.preparation.space
            spectral = spectral_space(space, form.decode(form.codes(), data.shape), space.device)
            distiller.form = form = Rounded.to_bits(form, space, spectral, plan.settings.bits)
    form.settle()
    if plan.settings.clamp and isinstance(form, Rounded):
        form.clamp(*data.corpus.pixel_range)
    return form


def closed(plan: Plan, data: Data, distiller: Distiller) -> tuple[DistilledSet, int]:
    """The set, and how many near-copies had to change. They are looked for among the values that are stored."""
    pixel_range, form = data.corpus.pixel_range if plan.settings.clamp else None, rounded(plan, data, distiller)
    package = partial(finished, plan, data, distiller, compact_whitening(data.train, plan.task.protocol.whitening))
    removed = []

    def clean() -> None:
        removed.append(remove_copies(form, data.train, pixel_range) if checks_copies(plan, data) else 0)

    if plan.budget and isinstance(form, Rounded):
        return plan.budget.filled(form, package, clean), removed[0]
    clean()
    return package(), removed[0]
