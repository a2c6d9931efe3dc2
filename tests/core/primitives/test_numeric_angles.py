"""Expectations of small circuits whose angles are numbers, as a loop in another library sends them."""

import numpy as np
import pytest

import qkern
from qkern.backend import Simulator
from qkern.testing.probe import true_states


class Recording(Simulator):
    def __init__(self):
        self.templates = set()

    def states(self, template, angles):
        self.templates.add(template)
        return true_states(template.circuit, angles)


def test_a_loop_over_angles_gives_the_simulator_one_template():
    backend = Recording()
    for angle in 0.3, 1.1, -2.0:
        circuit = qkern.Circuit(2).add("ry", 0, angle=angle).add("rx", 1, angle=np.pi).add("cx", 0, 1)
        found = qkern.expectations(circuit, [{"Z1": 0.5, "X0 X1": 2}], backend=backend)
        assert found.values == pytest.approx(np.array([[-0.5 * np.cos(angle) + 2 * np.sin(angle)]]))
    (template,) = backend.templates
    assert template.num_slots == 1  # the rotation by pi is a Clifford gate, which some engines need to see
