from collections import Counter

import numpy as np
import pytest

from qkern.backend import Counts


@pytest.mark.parametrize("width", [4, 70])
def test_samples_are_tallied_split_and_added(width):
    samples = (np.random.default_rng(0).random((3, 50, width)) < 0.03).astype(np.uint8)

    def tally(shots):
        return Counter("".join(map(str, shot)) for shot in shots)

    counts = Counts.from_samples(samples)
    assert list(counts) == list(map(tally, samples))
    assert len(counts.tally) == sum(len(tally(shots)) for shots in samples)
    assert list(counts.split(2)) == [tally(half) for shots in samples for half in np.split(shots, 2, axis=1)]
    assert list(counts + Counts.from_dicts(list(counts), width)) == [tally(s) + tally(s) for s in samples]


def test_independent_groups_are_joined_without_correlation():
    coin = Counts.from_dicts([{"0": 2000, "1": 2000}], 1)
    joint = Counts.side_by_side([coin, coin], np.random.default_rng(0))
    assert joint.marginal([1])[0] == coin[0]
    assert joint[0] == pytest.approx(dict.fromkeys(["00", "01", "10", "11"], 1000), abs=60)
