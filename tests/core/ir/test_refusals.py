"""What cannot be run as it was written is refused by name."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

import qkern
from qkern.backend import Backend, PermanentError, Target, TooLargeError
from qkern.compile import compile_circuit, compile_overlap
from qkern.feature_maps import ZZMap, from_qasm
from qkern.ir import Feature


def test_a_circuit_too_long_to_finish():
    with pytest.raises(TooLargeError, match="gates"):
        qkern.plan(qkern.Circuit(1).add("h", 0).repeat(10**15))


def test_a_delay_on_a_real_device_that_has_none():
    device, circuit = Backend(), qkern.Circuit(1).add("x", 0).add("delay", 0, angle=1e-5)
    device.target = Target(2, frozenset({"rz", "sx", "x", "cx"}), paid=True)
    with pytest.raises(PermanentError, match="has a delay"):
        compile_circuit(circuit, (0,), device, preserve=True)
    with pytest.raises(PermanentError, match="has a delay"):
        compile_overlap(qkern.ir.lower(circuit)[0], device)
    device.target = replace(device.target, gates=device.target.gates | {"delay"})
    assert compile_circuit(circuit, (0,), device, preserve=True)[0].circuit.gate_counts()["delay"] == 1


def test_columns_that_have_an_imported_maps_names_in_another_order():
    feature_map = from_qasm("OPENQASM 3; input float a; input float b; qubit[2] q; rx(a) q[0]; rx(b) q[1];")
    frame = pd.DataFrame({"b": [0.0], "a": [np.pi]})
    fit = qkern.QSVC(qkern.FidelityKernel(feature_map)).fit
    for use in partial(qkern.run, feature_map), qkern.QuantumFeatures(feature_map).fit, partial(fit, y=[0]):
        with pytest.raises(ValueError, match=r"order \['a', 'b'\], but X has \['b', 'a'\]"):
            use(frame)
    assert qkern.run(feature_map, frame[["a", "b"]], shots=5)[0] == {"10": 5}


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: qkern.Circuit(2).add("x", 0.5), "qubit 0.5"),
        (lambda: qkern.Circuit(1).add("rx", 0, angle=Feature(-1) + Feature(0)), "x_-1"),
        (lambda: qkern.Circuit(1).add("measure", 0, bit=10**12), "classical bits"),
        (lambda: ZZMap(entanglement=[(0.5, 1.7)]).circuit(2), "qubit numbers"),
    ],
)
def test_numbers_that_name_no_qubit_bit_or_column(make, cause):
    with pytest.raises((ValueError, TooLargeError), match=cause):
        qkern.run(make(), [[1.0]])
