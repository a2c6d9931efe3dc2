"""The circuit IR."""

import json
import math
import pickle
from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from scipy.linalg import expm

from qkern.ir import (
    GATES,
    AngleTable,
    Circuit,
    Feature,
    Gate,
    Weight,
    call,
    circuit_from_data,
    circuit_to_data,
    gate,
    lower,
)
from qkern.ir.expr import FUNCTIONS
from qkern.testing import simulate

x0, x1, w0 = Feature(0), Feature(1), Weight(0)


def unitary(circuit):
    return np.array([simulate(circuit, start) for start in range(2**circuit.num_qubits)]).T


def nested():
    inner = Circuit(2, name="inner").add("ry", 0, angle=np.sin(x0) * w0).add("cx", 0, 1).add("t", 1)
    return Circuit(3).add("h", 1).then(inner.on([2, 0], controls=[1], repeat=3)).add("rzz", 0, 1, angle=x0 - x1)


@pytest.mark.parametrize("name", GATES)
def test_the_gate_table_is_consistent(name):
    kind = GATES[name]
    angle, targets = 0.8 if kind.is_rotation else None, tuple(range(kind.arity))
    circuit = Circuit(kind.arity, [Gate(name, targets, angle)])
    assert unitary(circuit.then(circuit.inverse())) == pytest.approx(np.eye(2**kind.arity))
    if kind.is_rotation:
        assert kind.matrix(np.array([0.1, 0.8]))[1] == pytest.approx(expm(-0.4j * kind.operator))
    if kind.definition or kind.arity > 1:
        assert unitary(Circuit(kind.arity, kind.definition(angle, *targets))) == pytest.approx(unitary(circuit))


def test_qubit_0_is_the_lowest_bit_and_controls_come_first():
    toffoli = unitary(Circuit(3).add("ccx", 0, 2, 1))
    assert toffoli == pytest.approx(np.eye(8)[[0, 1, 2, 3, 4, 7, 6, 5]])
    assert gate("mcp", 0, 1, 2, 3, angle=1) == Gate("p", (3,), 1.0, (0, 1, 2))


def test_controls_repetition_and_inversion_are_those_of_the_matrix():
    circuit = nested().bind([0.3, 1.1], [0.7])
    matrix = unitary(circuit)
    assert unitary(circuit.repeat(3)) == pytest.approx(np.linalg.matrix_power(matrix, 3))
    assert unitary(circuit.inverse()) == pytest.approx(matrix.conj().T)
    assert unitary(circuit.controlled()) == pytest.approx(
        np.kron(np.eye(8), np.diag([1, 0])) + np.kron(matrix, np.diag([0, 1]))
    )


def test_counts_need_no_unrolling():
    huge = nested().repeat(10**12)
    assert huge.gate_counts() == {"h": 10**12, "rzz": 10**12} | dict.fromkeys(["cry", "ccx", "ct"], 3 * 10**12)
    assert huge.then(huge.inverse()).block_counts()["inner_inv"] == 3 * 10**12
    assert huge.count_entangling() == 10**13


def test_circuits_are_values():
    circuit = nested()
    copies = (
        nested(),
        pickle.loads(pickle.dumps(circuit)),
        circuit_from_data(json.loads(json.dumps(circuit_to_data(circuit)))),
    )
    assert {circuit, *copies, circuit.inverse().inverse()} == {circuit}
    assert circuit != circuit.bind(weights=[x0])
    with pytest.raises(FrozenInstanceError):
        circuit.num_qubits = 4


def test_a_template_and_its_angles_are_the_bound_circuit():
    template, table = lower(nested())
    angles = table.evaluate(np.array([[0.3, 1.1]]), np.array([0.7]))
    assert template.num_slots == 2
    assert unitary(template.circuit.bind(angles[0])) == pytest.approx(unitary(nested().bind([0.3, 1.1], [0.7])))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_has_the_right_values_text_and_derivatives(name):
    arity = FUNCTIONS[name].values.nin
    expression = call(name, *[x0 * w0, x1][:arity]) + x0
    table, features, weights = AngleTable([expression]), np.array([[0.3, 1.7]]), np.array([0.9])
    expected = getattr(np, name)(*[0.27, 1.7][:arity]) + 0.3
    assert table.evaluate(features, weights).item() == pytest.approx(expected)
    assert eval(str(expression), vars(np) | {"x_0": 0.3, "x_1": 1.7, "w_0": 0.9}) == pytest.approx(expected)
    found = np.concatenate(table.pull_back(features, weights, np.ones((1, 1))), axis=None)
    for slope, step in zip(found, 1e-7 * np.eye(3), strict=True):
        assert slope == pytest.approx(
            (table.evaluate(features + step[:2], weights + step[2]).item() - expected) / 1e-7, abs=1e-4
        )


def test_an_angle_outside_its_domain_names_the_row():
    with pytest.raises(ValueError, match=r"row 1 .*arccos\(x_0\)"):
        AngleTable([np.arccos(x0)]).evaluate(np.array([[0.5], [1.5]]))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: gate("cnot", 0, 1), "unknown gate 'cnot'"),
        (lambda: gate("cx", 0), "acts on 2"),
        (lambda: gate("cx", 1, 1), "twice"),
        (lambda: gate("rx", 0), "takes an angle"),
        (lambda: gate("rx", 0, angle=math.nan), "nan"),
        (lambda: Circuit(2).add("h", 2), "qubit 2 is outside"),
        (lambda: Circuit(2).on([0]), "acts on 2"),
        (lambda: Circuit(2).repeat(-1), "repeat"),
        (lambda: nested().bind([1.0]), "reads 2 features"),
        (lambda: math.sin(x0), "no single value"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_drawing_and_qasm():
    assert nested().draw().splitlines() == [
        "q0: ----[inner]^3--rzz(x_0 - x_1)-",
        "            |            |",
        "q1: -h------*------rzz(x_0 - x_1)-",
        "            |",
        "q2: ----[inner]^3-----------------",
    ]
    lines = nested().to_qasm([2, 0]).splitlines()
    assert {"input float[64] w_0;", "cry((sin(x_0) * w_0)) q[1], q[2];", "ctrl(1) @ t q[1], q[0];"} <= set(lines)
    assert lines[-2:] == ["c[0] = measure q[2];", "c[1] = measure q[0];"]
