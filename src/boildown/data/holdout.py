"""The test split of a source that has none.

An image is held out when the hash of its pixels is below its class's threshold. So duplicates stay on one
side, file names and order do not matter, and recorded thresholds keep training images out of the test split
even after the source has gained or lost files.
"""

from dataclasses import replace

import numpy as np

from boildown.data.corpus import Corpus, Part

SHARE = 0.2
ENOUGH = 10_000  # Held-out images; or 50 for each class, if that is more.


def hold_out(corpus: Corpus, thresholds: list[int] | None = None) -> Corpus:
    whole = corpus.parts["train"]
    if thresholds is None:
        thresholds = _thresholds(whole, len(corpus.classes))
    held = whole.hashes < np.array(thresholds)[whole.labels]
    return replace(corpus, parts={"train": whole.subset(~held), "test": whole.subset(held)}, thresholds=thresholds)


def rejoin(corpus: Corpus) -> Corpus:
    """Undo `hold_out`."""
    if corpus.thresholds is None:
        return corpus
    train, test = corpus.parts["train"], corpus.parts["test"]
    joined = {
        name: np.concatenate([getattr(train, name), getattr(test, name)]) for name in ("rows", "labels", "hashes")
    }
    whole = Part(train.shelf, train.scale, **joined).subset(np.argsort(joined["rows"]))
    return replace(corpus, parts={"train": whole}, thresholds=None)


def _thresholds(part: Part, classes: int) -> list[int]:
    share = min(SHARE, max(ENOUGH, 50 * classes) / len(part))
    ordered = part.hashes[np.lexsort((part.hashes, part.labels))]
    counts = np.bincount(part.labels, minlength=classes)
    thresholds = []
    for hashes in np.split(ordered, counts.cumsum()[:-1]):
        first_kept = hashes[round(share * len(hashes))]
        # Cut just past the last held-out hash, so that the threshold says nothing about a training image.
        thresholds.append(int(hashes[hashes < first_kept].max(initial=-1)) + 1)
    return thresholds
