"""Train one network as a protocol says. `fit()`, every score and the audit get their networks here."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Generator, Tensor, nn
lazy from scipy.optimize import minimize
lazy from scipy.special import log_softmax
lazy from sklearn.linear_model import LogisticRegression

from boildown.core.hardware import Hardware
from boildown.core.protocol import Protocol, tuned_share
from boildown.core.task import Batch, NetworkFactory
from boildown.networks.catalogue import build_network
from boildown.networks.network import Network
from boildown.networks.tunable import tunable_network
from boildown.ops.ridge import ridge_weights
from boildown.ops.whitening import Whitening
from boildown.training.describing import load_backbone
from boildown.training.trainer import Trainer

_KRR_RIDGE = 1e-6
_MOST_SCORED = 1000
# The log-odds that a model gets to give its own examples. Its confidence on real ones is then near its accuracy.
_LEAD = 4.5
_NEVER = -1e4
_MOST_MEASURED = 8192  # Examples that settle a channel's mean and deviation.


class Model(nn.Module):
    """From prepared inputs to [n, classes] scores."""

    def __init__(self, standardise: nn.Module, network: Network, untrained: Network | None) -> None:
        super().__init__()
        self.standardise, self.network, self.untrained = standardise, network, untrained

    def forward(self, x: Tensor) -> Tensor:
        x = self.standardise(x)
        return self._scores(self.network, x) - (0 if self.untrained is None else self._scores(self.untrained, x))

    @staticmethod
    def _scores(network: Network, x: Tensor) -> Tensor:
        return network(x) if network.training or torch.is_grad_enabled() else network.head(network.embed(x))


def train_model(
    protocol: Protocol,
    take: Callable[[Tensor], Batch],
    count: int,
    classes: int,
    hardware: Hardware,
    rng: Generator,
    factories: Mapping[str, NetworkFactory],
    note: str = "",
) -> Model:
    """Train the protocol's first network on `count` prepared examples."""
    recipe = protocol.each_network()[0].recipe
    standardise: nn.Module = nn.Identity()
    if recipe.optimiser == "lbfgs":
        examples = take(torch.arange(count))
        network = build_network(recipe.network, recipe.width, examples.shape, classes, hardware, rng).frozen()
        regress = _regress_on_soft_labels if protocol.soft_labels else _regress
        regress(network.head, examples, recipe.weight_decay)
        return Model(standardise, network, None)
    if recipe.standardise:
        measured = torch.arange(0, count, 1 + count // _MOST_MEASURED).split(256)
        standardise = Whitening.standardising(take(rows).x.cpu() for rows in measured).to(hardware.device)

    def standardised(index: Tensor) -> Batch:
        return replace(batch := take(index), x=standardise(batch.x))

    shape = take(torch.arange(1)).shape
    if protocol.is_tuned:
        network = tunable_network(load_backbone(recipe.network, factories).source, shape, classes, hardware, rng)
        trainer = Trainer(network, recipe, tuned_share(batch_norm=network.couples_examples))
    else:
        trainer = Trainer.fresh(recipe, shape, classes, hardware, rng, factories)
    network = trainer.fit(standardised, count, rng, note).network
    if protocol.ridge_head:
        examples = standardised(torch.arange(count))
        network.head.weight.copy_(ridge_weights(network.embed(examples.x), examples.target, _KRR_RIDGE).T)
        if network.head.bias is not None:
            network.head.bias.zero_()
    return Model(standardise, network, trainer.untrained)


@torch.no_grad()
def temperature(model: Model, examples: Batch) -> float:
    """What to divide scores by before a softmax, judged from the set alone, since its file holds no real image."""
    scores = model(examples.x[torch.arange(0, len(examples), 1 + len(examples) // _MOST_SCORED)])
    lead = float((scores.amax(1) - scores.median(1).values).mean())
    return max(lead, 1e-6) / (_LEAD + math.log(scores.shape[1]))


def _regress(head: nn.Linear, examples: Batch, penalty: float) -> None:
    """Logistic regression. A class without examples is never the answer."""

    present = examples.label.unique()
    head.bias.fill_(_NEVER)[present] = 0
    if len(present) > 1:
        fitted = LogisticRegression(alpha=penalty, max_iter=2000)
        with warnings.catch_warnings():  # It takes one example for each class as a sign of a mistake.
            warnings.filterwarnings("ignore", "The number of unique classes")
            fitted.fit(examples.x.flatten(1).cpu().double().numpy(), examples.label.cpu().numpy())
        rows = present[-len(fitted.coef_) :]  # Of two classes, only the second gets a score.
        head.weight[rows], head.bias[rows] = (
            torch.tensor(part).to(head.bias) for part in (fitted.coef_, fitted.intercept_)
        )


def _regress_on_soft_labels(head: nn.Linear, examples: Batch, penalty: float) -> None:
    """The same objective for rows of probabilities. scikit-learn would need a copy of each example for each class."""

    shares = (examples.target.cpu().double() + 1 / head.out_features).clamp(min=0)
    present = shares.amax(0) > 1e-6
    wanted = (shares[:, present] / shares[:, present].sum(1, keepdim=True)).numpy()
    x = nn.functional.pad(examples.x.flatten(1).cpu().double(), (0, 1), value=1).numpy()  # The last weight is the bias.
    # Of two classes scikit-learn penalises the difference of their rows, which is each row twice as much.
    penalties = np.append(np.full(head.in_features, 2 * penalty if wanted.shape[1] == 2 else penalty), 0)

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(-1, x.shape[1])
        logs = log_softmax(x @ weights.T, axis=1)
        loss = (penalties * weights**2).sum() / 2 - (wanted * logs).sum()
        return loss / len(x), ((np.exp(logs) - wanted).T @ x + penalties * weights).ravel() / len(x)

    found = minimize(loss_and_gradient, np.zeros(wanted.shape[1] * x.shape[1]), jac=True, method="L-BFGS-B")
    weights = torch.from_numpy(found.x).view(-1, x.shape[1]).to(head.bias)
    head.weight[present], head.bias.fill_(_NEVER)[present] = weights[:, :-1], weights[:, -1]
