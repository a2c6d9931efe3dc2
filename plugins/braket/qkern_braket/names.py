"""Braket's names for the IR's gates. The first qubits of a named controlled gate are its controls, as in the IR."""

from qkern.ir import Gate

NAMES = {
    **{same: same for same in ("x", "y", "z", "h", "s", "t", "rx", "ry", "rz", "swap", "ecr", "cy", "cz", "cswap")},
    "sdg": "si",
    "tdg": "ti",
    "sx": "v",
    "sxdg": "vi",
    "p": "phaseshift",
    "rxx": "xx",
    "ryy": "yy",
    "rzz": "zz",
    "cx": "cnot",
    "csx": "cv",
    "cp": "cphaseshift",
    "ccx": "ccnot",
}


def spelled(gate: Gate) -> tuple[str, tuple[int, ...], tuple[int, ...]]:
    """Braket's gate, its targets, and the controls that have to be added as modifiers."""
    if gate.label in NAMES:
        return NAMES[gate.label], gate.qubits, ()
    return NAMES[gate.name], gate.targets, gate.controls
