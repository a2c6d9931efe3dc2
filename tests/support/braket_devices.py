"""Made-up capability documents in the formats of Braket's providers. Braket's own schemas parse each of them."""

import gzip
import json
from pathlib import Path

import pytest

SIMULATOR = "arn:aws:braket:::device/quantum-simulator/amazon/sv1"
IQM = "arn:aws:braket:eu-north-1::device/qpu/iqm/Loop"
RIGETTI_CZ = "arn:aws:braket:us-west-1::device/qpu/rigetti/Loop-cz"
RIGETTI_ISWAP = "arn:aws:braket:us-west-1::device/qpu/rigetti/Loop-iswap"
IONQ_MS = "arn:aws:braket:us-east-1::device/qpu/ionq/Loop-ms"
IONQ_ZZ = "arn:aws:braket:us-east-1::device/qpu/ionq/Loop-zz"
AQT = "arn:aws:braket:eu-north-1::device/qpu/aqt/Loop"
UNFAMILIAR = "arn:aws:braket:eu-north-1::device/qpu/iqm/Loop-unfamiliar"
VERBATIM = (IQM, RIGETTI_CZ, RIGETTI_ISWAP, IONQ_MS, IONQ_ZZ, AQT)

PROGRAM, PROGRAM_SET = "braket.ir.openqasm.program", "braket.ir.openqasm.program_set"
_GATES = "x y z h s si t ti v vi rx ry rz phaseshift cnot cz swap xx zz"
_BENCHMARK = {"name": "RANDOMIZED_BENCHMARKING"}


def _header(name, version=1):
    return {"braketSchemaHeader": {"name": f"braket.device_schema.{name}", "version": str(version)}}


def _document(header, paradigm, shots, price, sets=None, **more):
    action = {
        PROGRAM: {
            "actionType": PROGRAM,
            "version": ["1"],
            "supportedOperations": _GATES.split(),
            "supportedPragmas": ["verbatim"] if "nativeGateSet" in paradigm else [],
            "supportedResultTypes": [{"name": "Probability", "minShots": 1, "maxShots": shots[1]}],
        }
    }
    if sets:
        limits = {"maximumExecutables": sets[0], "maximumTotalShots": sets[1]}
        action[PROGRAM_SET] = {"actionType": PROGRAM_SET, "version": ["1"], **limits}
    cost = {"price": price, "unit": "shot" if "nativeGateSet" in paradigm else "minute"}
    service = {"executionWindows": [], "shotsRange": shots, "deviceCost": cost}
    return {**header, "service": service, "action": action, "deviceParameters": {}, "paradigm": paradigm, **more}


def _paradigm(count, native, pairs=(), both_ways=False):
    graph = {}
    for a, b in [*pairs, *((b, a) for a, b in pairs if both_ways)]:
        graph.setdefault(str(a), []).append(str(b))
    connectivity = {"fullyConnected": not pairs, "connectivityGraph": graph}
    return {"qubitCount": count, "nativeGateSet": native.split(), "connectivity": connectivity}


def _calibration(fidelities, gate, **readout):
    figures = {"RANDOMIZED_BENCHMARKING": 0.9999, "READOUT": 0.998, **readout}
    qubit = {
        "T1": {"value": 40e-6, "unit": "S"},
        "T2": {"value": 20e-6, "unit": "S"},
        "oneQubitFidelity": [{"fidelityType": {"name": name}, "fidelity": value} for name, value in figures.items()],
    }
    return {
        **_header("standardized_gate_model_qpu_device_properties"),
        "oneQubitProperties": {str(label): dict(qubit) for label in sorted({q for pair in fidelities for q in pair})},
        "twoQubitProperties": {
            f"{a}-{b}": {"twoQubitGateFidelity": [{"gateName": gate, "fidelity": value, "fidelityType": _BENCHMARK}]}
            for (a, b), value in fidelities.items()
        },
    }


def _iqm(native):
    """Labels start at 1, and each pair is listed one way only."""
    edges = {(1, 2): 0.999, (3, 2): 0.998, (3, 4): 0.999, (4, 5): 0.997, (6, 5): 0.999, (1, 6): 0.996}
    return _document(
        _header("iqm.iqm_device_capabilities"),
        _paradigm(6, native, edges),
        (1, 20_000),
        0.00145,
        sets=(10, 100_000),
        standardized=_calibration(edges, "CZ", READOUT_ERROR_0_TO_1=0.001, READOUT_ERROR_1_TO_0=0.003),
    )


def _rigetti(gate):
    """Labels have gaps, and the edge from 0 to 7 is dead."""
    edges = {(0, 1): 0.999, (1, 2): 0.998, (2, 9): 0.999, (8, 9): 0.999, (7, 8): 0.998, (0, 7): 0.5}
    return _document(
        _header("rigetti.rigetti_device_capabilities", 2),
        _paradigm(6, f"rx rz {gate}", edges, both_ways=True),
        (10, 50_000),
        0.0009,
        sets=(100, 200_000),
        standardized=_calibration(edges, gate.upper()),
    )


def _ionq(gate):
    provider = {
        **_header("ionq.ionq_provider_properties"),
        "fidelity": {"1Q": {"mean": 0.9998}, "2Q": {"mean": 0.998}, "spam": {"mean": 0.999}},
        "timing": {"T1": 100.0, "T2": 1.0, "1Q": 1.3e-4, "2Q": 9.7e-4},
    }
    paradigm = _paradigm(5, f"GPI GPI2 {gate}")
    return _document(_header("ionq.ionq_device_capabilities"), paradigm, (100, 5_000), 0.08, provider=provider)


def _aqt():
    def fidelity(value):
        return [{"fidelityType": _BENCHMARK, "fidelity": value, "unit": "fraction"}]

    figure = {"value": 99.9, "uncertainty": 0.1}
    characterisation = {
        "single_qubit_gate_fidelity": {"0": figure},
        **dict.fromkeys(("mean_two_qubit_gate_fidelity", "t2_coherence_time_s", "t1_s"), figure),
        **{f"{name}_micros": 45 for name in ("readout_time", "single_qubit_gate_duration", "two_qubit_gate_duration")},
        "spam_fidelity_lower_bound": 99.9,
        "updated_at": "2026-01-01T00:00:00",
    }
    standardized = {
        **_header("standardized_gate_model_qpu_device_properties", 3),
        "oneQubitProperties": {str(qubit): {"oneQubitFidelity": fidelity(0.9997)} for qubit in range(4)},
        "T1": {"value": 1.1, "unit": "s"},
        "T2": {"value": 160, "unit": "ms"},
        "readoutFidelity": fidelity(0.9985),
        "twoQubitGateFidelity": fidelity(0.997),
        "twoQubitGateDuration": {"value": 335, "unit": "us"},
    }
    provider = {**_header("aqt.aqt_provider_properties"), "properties": characterisation}
    header, paradigm = _header("aqt.aqt_device_capabilities"), _paradigm(4, "prx xx rz")
    return _document(header, paradigm, (1, 2_000), 0.0235, (20, 20_000), provider=provider, standardized=standardized)


def real_document(name):
    """The document of a real device, from the folder of outside files beside the checkout."""
    path = Path(__file__).parents[3] / "shared" / "devices" / f"{name}.json.gz"
    if not path.exists():
        pytest.skip(f"{path} is missing")
    return json.loads(gzip.decompress(path.read_bytes()))


def capabilities():
    """A fresh document for each ARN, which a test may change."""
    managed = _header("simulators.gate_model_simulator_device_capabilities")
    return {
        SIMULATOR: _document(managed, {"qubitCount": 34}, (0, 50_000), 0.075),
        IQM: _iqm("cz prx cc_prx measure_ff"),
        UNFAMILIAR: _iqm("ecr v rz"),
        RIGETTI_CZ: _rigetti("cz"),
        RIGETTI_ISWAP: _rigetti("iswap"),
        IONQ_MS: _ionq("MS"),
        IONQ_ZZ: _ionq("ZZ"),
        AQT: _aqt(),
    }
