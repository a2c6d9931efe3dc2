"""What the loopback service does with a program: it holds it to the device's rules and simulates it, without noise."""

import re
from math import pi

import numpy as np
from braket.default_simulator import StateVectorSimulation
from braket.default_simulator.gate_operations import BRAKET_GATES

from support.braket_devices import PROGRAM, PROGRAM_SET

_GATE = re.compile(r"^(\w+)(?:\((.*)\))? ((?:\$|q\[).*);$", re.MULTILINE)
_ANGLE_ALLOWED = {
    "rx": lambda angle: abs(angle) in (pi / 2, pi),
    "prx": lambda angle, _: 0 <= angle <= pi,
    "xx": lambda angle: 0 <= angle <= pi / 2 + 1e-12,
    "ms": lambda _, __, angle: 0 <= angle <= pi / 2 + 1e-12,
    "zz": lambda angle: abs(angle) <= pi / 2 + 1e-12,
}


class Invalid(Exception):
    """The service would answer with a ValidationException."""


def _require(holds, message):
    if not holds:
        raise Invalid(message)


def executables(action, shots, device):
    """For each circuit of a task: its program's number, its row of inputs, its source and those inputs."""
    if "programs" not in action:
        found = [(0, 0, action["source"], action["inputs"] or {})]
    else:
        _require(PROGRAM_SET in device["action"], "the device does not support program sets")
        found = [
            (number, row, program["source"], dict(zip(program["inputs"], values, strict=True)))
            for number, program in enumerate(action["programs"])
            for row, values in enumerate(list(zip(*program["inputs"].values(), strict=True)) or [()])
        ]
        limits = device["action"][PROGRAM_SET]
        _require(len(found) <= limits["maximumExecutables"], "too many executables")
        _require((limits.get("minimumTotalShots") or 1) <= shots <= limits["maximumTotalShots"], "total shots")
    least, most = device["service"]["shotsRange"]
    _require(shots % len(found) == 0 and least <= shots // len(found) <= most, "shots out of range")
    if ".ionq." in device["braketSchemaHeader"]["name"]:
        _require(len(_GATE.findall(found[0][2])) * shots <= 1_000_000, "too many gate-shots")
    return found


def probabilities(source, inputs, device):
    """The measured qubits, and the chance of each outcome with the first of them as the highest bit."""
    gates = [
        (name, [inputs[a] if a in inputs else float(a) for a in re.findall(r"[^, ]+", angles)], _numbers(qubits))
        for name, angles, qubits in _GATE.findall(source)
        if name != "barrier"
    ]
    used = sorted({qubit for *_, qubits in gates for qubit in qubits})
    _require(sorted(_numbers(" ".join(re.findall("measure (.*);", source)))) == used, "measure each qubit in use")
    _require("barrier" not in source or "barrier" in device["paradigm"].get("nativeGateSet", ()), "no barriers")
    if "#pragma braket verbatim" in source:
        _check_native(gates, device)
    else:
        _require(used == list(range(len(used))), "qubit labels must be contiguous")
        _require({name for name, *_ in gates} <= set(device["action"][PROGRAM]["supportedOperations"]), "unknown gate")
    simulation = StateVectorSimulation(len(used), shots=0, batch_size=1)
    simulation.evolve([BRAKET_GATES[name](list(map(used.index, qubits)), *angles) for name, angles, qubits in gates])
    return used, simulation.probabilities / simulation.probabilities.sum()


def _numbers(text):
    return list(map(int, re.findall(r"\d+", text)))


def _check_native(gates, device):
    paradigm = device["paradigm"]
    pairs = (device.get("standardized") or {}).get("twoQubitProperties")
    for name, angles, qubits in gates:
        _require(name in map(str.lower, paradigm["nativeGateSet"]), f"{name} is not native")
        _require(np.isfinite(angles).all(), "an angle is not finite")
        _require(name not in _ANGLE_ALLOWED or _ANGLE_ALLOWED[name](*angles), f"{name}{angles} is out of range")
        if pairs and len(qubits) == 2:
            edge = pairs.get("{}-{}".format(*qubits))
            _require(edge and edge["twoQubitGateFidelity"][0]["fidelity"] > 0.5, f"no working edge {qubits}")
