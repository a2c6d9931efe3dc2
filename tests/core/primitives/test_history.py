"""Remembering simulated shots by the rows of earlier calls."""

import numpy as np

from qkern.primitives.history import DrawHistory


def test_a_call_looks_only_at_earlier_calls_that_had_a_row_of_each_side():
    history, training = DrawHistory(0), np.arange(1, 4, dtype=np.uint64)
    rows = np.arange(10, 15, dtype=np.uint64)[:, None]
    for row in rows:
        history.draw(np.full((1, 3), 0.5), row, training, 10, symmetric=False)
    assert [call.left.tolist() for call in history._earlier(training, rows[2])] == [[12]]
    assert history._earlier(rows[1], rows[2]) == []
    assert history.plan(training, rows[2:4].ravel(), 25, 6).shots == 6 * 15
