"""Braket's names for the IR's gates. The first qubits of a named controlled gate are its controls, as in the IR."""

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
# Other controlled gates are decomposed: Braket's local simulators get some gates under a control modifier wrong.
LABELS = frozenset(NAMES)
