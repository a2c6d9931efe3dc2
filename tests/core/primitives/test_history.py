"""Remembering simulated shots by the rows of earlier calls."""

import numpy as np
import pytest

from qkern import QuantumFeatures
from qkern.primitives.history import DrawHistory


def test_a_call_looks_only_at_earlier_calls_that_had_a_row_of_each_side():
    history, training = DrawHistory(0), np.arange(1, 4, dtype=np.uint64)
    rows = np.arange(10, 15, dtype=np.uint64)[:, None]
    for row in rows:
        history.draw(np.full((1, 3), 0.5), row, training, 10, symmetric=False)
    assert [call.left.tolist() for call in history._earlier(training, rows[2])] == [[12]]
    assert history._earlier(rows[1], rows[2]) == []
    assert history.plan(training, rows[2:4].ravel(), 25, 6).shots == 6 * 15


@pytest.mark.parametrize("observables", ["local", "pairs", ["X0", "Z0 Z1", "Y1", "Y2"]])
def test_features_are_drawn_and_counted_as_a_journal_would(observables, tmp_path):
    rows = np.random.default_rng(0).normal(size=(9, 3))
    clients = [QuantumFeatures(observables=observables, random_state=0, journal=j) for j in (None, tmp_path / "j.qkj")]
    for part, shots in (rows[:5], 100), (rows[[3, 3, 6]], 300), (rows, 200), (rows, 200):
        plans = [client.set_params(shots=shots).fit(rows).plan(part) for client in clients]
        assert len({(plan.entries, plan.circuits, plan.shots, plan.reused_entries) for plan in plans}) == 1
        remembered, journalled = (client.estimate(part) for client in clients)
        np.testing.assert_array_equal(*(client.transform(part) for client in clients))
        for name in "values", "errors", "shots":
            np.testing.assert_array_equal(getattr(remembered, name), getattr(journalled, name))
        assert len({(client.usage.circuits, client.usage.shots) for client in clients}) == 1
