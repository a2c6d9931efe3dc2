"""Checking a compiled circuit against the one that it was made from."""

import pytest

from qkern.backend import Placed
from support.devices import outcomes


def assert_same_outcomes(placed, circuit, measured, inputs):
    found = outcomes(Placed(placed.circuit.without_directives(), placed.measured), inputs)
    assert found == pytest.approx(outcomes(Placed(circuit.without_directives(), measured), inputs), abs=1e-9)
