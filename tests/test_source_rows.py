import numpy as np
import pytest
import torch
from samples import patterns
from torch.utils.data import ConcatDataset, DataLoader, Subset, SubsetRandomSampler, TensorDataset

import boildown

IMAGES, LABELS = patterns([15, 15])
WHOLE = TensorDataset(torch.tensor(IMAGES), torch.tensor(LABELS))
HALVES = ConcatDataset([Subset(WHOLE, range(15, 30)), Subset(WHOLE, range(15))])
SOME = np.random.default_rng(0).permutation(30)[:20].tolist()


@pytest.mark.parametrize("dataset", [WHOLE, HALVES, Subset(HALVES, [*SOME, -1]), Subset(WHOLE, SOME)])
@pytest.mark.parametrize("sampled", [False, True])
def test_source_rows_count_in_the_dataset_that_was_passed(dataset, sampled):
    drawn = list(range(1, len(dataset), 2)) if sampled else list(range(len(dataset)))
    data = boildown.read(DataLoader(dataset, sampler=SubsetRandomSampler(drawn)) if sampled else dataset)
    assert sorted([*data.train.part.source_rows(), *data.test.part.source_rows()]) == drawn
    for row, (image, _) in zip(data.train.part.source_rows(), data.train, strict=True):
        assert torch.equal((255 * image).round().byte().permute(1, 2, 0), dataset[row][0])


def test_rows_without_a_label_still_count():
    data = boildown.read((IMAGES, [None if i % 3 == 0 else int(label) for i, label in enumerate(LABELS)]))
    assert np.array_equal(
        IMAGES[data.train.part.source_rows(), ..., 0], data.train.part.pixels[data.train.part.rows, 0]
    )


def test_source_rows_of_a_split_count_in_that_split():
    split = boildown.read(WHOLE).train
    again = boildown.read(split).train
    assert torch.equal(split.images(torch.tensor(again.part.source_rows())), again.images(torch.arange(len(again))))


def test_test_data_matches_classes_that_are_spelt_alike():
    data = boildown.read((IMAGES, np.array(["big cat", "Dog"])[LABELS]), test=(IMAGES[:2], ["dog", "Big_Cat"]))
    assert [data.classes[label] for label in data.test.labels] == ["Dog", "big cat"]
