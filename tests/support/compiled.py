"""Checking a compiled circuit against the one that it was made from."""

import pytest

from qkern.backend import Placed
from support.devices import outcomes


def assert_same_outcomes(placed, circuit, measured, inputs):
    assert outcomes(placed, inputs) == pytest.approx(outcomes(Placed(circuit, measured), inputs), abs=1e-9)
