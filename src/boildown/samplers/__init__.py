"""Ways of drawing real batches."""

from boildown.core.contracts import Sampler
from boildown.samplers.loss import ByLoss
from boildown.samplers.uniform import Uniform

SAMPLERS: dict[str, type[Sampler]] = {"uniform": Uniform, "loss": ByLoss}
