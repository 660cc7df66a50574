"""A verdict's figures for each network, and what it says of them after its first sentence."""

from collections.abc import Sequence

from boildown.core.protocol import Protocol
from boildown.core.summary import Figures
from boildown.core.verdict import short_name, uncapitalised
from boildown.data.dataset import Split
from boildown.evaluation.protocols import is_witness
from boildown.evaluation.scores import Score, draws_beaten, measure_of, pooled

MEAN = "mean"


def figures_of(results: Sequence[Score], judged: Sequence[Score], test: Split, private: bool) -> list[Figures]:
    """A column for each judged network, one for their mean if there are several, and one for each other network.

    Real picks are no choice for whoever needs a private set, so they are left out of its figures.
    """

    def column(name: str, some: Sequence[Score]) -> Figures:
        def mean(kind: str) -> float | None:
            scores = [result[kind] for result in some]
            return pooled(scores)[measure] if all(scores) else None

        ours, random, full = pooled(some)[measure], pooled([result["random"] for result in some]), mean("full")
        return Figures(
            network=name,
            accuracy=ours,
            random=random[measure],
            draws=random["runs"],
            beaten=sum(draws_beaten(result, result["random"], test) for result in some),
            hard_random=mean("hard_random"),
            selector=None if private else mean("selector"),
            full=full,
            kept=ours / full if full else None,
        )

    measure = measure_of(test)
    columns = [column(result["network"], [result]) for result in judged]
    if len(judged) > 1:
        columns.append(column(MEAN, judged))
    return columns + [column(result["network"], [result]) for result in results if result not in judged]


def full_verdict(
    sentence: str, figures: Sequence[Figures], judged: Sequence[str], selector: str, made_for: Protocol
) -> str:
    """`sentence`, led by the networks that it is about, and followed by what else a reader should know."""
    networks = [column for column in figures if column["network"] != MEAN]
    if len(judged) == 1 or len(judged) < len(networks):
        sentence = f"With {' and '.join(map(short_name, judged))}, {uncapitalised(sentence)}"
    said = [sentence]
    if known := [column for column in figures if column["kept"] is not None]:
        best = next((column for column in known if column["network"] == MEAN), known[0])
        subject = "It" if best["network"] == MEAN else f"With {short_name(best['network'])} it"
        said.append(f"{subject} keeps {best['kept']:.1%} of the {best['full']:.1%} that all the data gives.")
    wins = [
        f"{short_name(column['network'])} ({column['selector']:.1%} against {column['accuracy']:.1%})"
        for column in networks
        if (column["selector"] or 0) > column["accuracy"] + 0.001
    ]
    if wins:
        said.append(f"Real images picked by {selector} score higher than the set with {' and '.join(wins)}.")
    for column in networks:
        if is_witness(name := column["network"], made_for):
            scores = f"{column['accuracy']:.1%} and random photos {column['random']:.1%}"
            said.append(f"On {short_name(name)}, which distilling did not use, the set gets {scores}.")
    return " ".join(said)
