"""Circuit diagrams."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from qkern.ir import Circuit, Feature, Gate
from qkern.ir.circuit import Operation
from qkern.ir.drawing import columns
from qkern.ir.expr import leaves
from qkern.plots.style import INK, axis, shortened

_MAX_QUBITS, _MAX_COLUMNS = 12, 18
_COLUMN = 1.35
_FIXED, _DATA, _WEIGHTS = "#e9ecf1", "#cfe3f6", "#fde3c8"


def plot_circuit(circuit: Circuit, *, ax: Axes | None = None) -> Axes:
    """A circuit such as ``ZZMap().circuit(3)``, with the features and weights that each gate reads.

    Only the first 12 qubits and 18 columns are drawn, and the plot says so; ``circuit.draw()`` gives all as text.
    """
    if not isinstance(circuit, Circuit):
        raise TypeError(f"circuit must be a Circuit, such as feature_map.circuit(n_features), not {circuit!r}")
    qubits = min(circuit.num_qubits, _MAX_QUBITS)
    visible = [operation for operation in circuit.operations if min(operation.qubits) < qubits]
    layers = columns(visible)
    shown = min(len(layers), _MAX_COLUMNS)
    ax = axis(ax)
    ax.set(xlim=(-0.8, _COLUMN * shown - 0.5), ylim=(qubits - 0.45, -0.55), aspect="equal", xticks=[], frame_on=False)
    ax.set_yticks(range(qubits), [f"q{qubit}" for qubit in range(qubits)])
    ax.tick_params(length=0)
    ax.hlines(range(qubits), *ax.get_xlim(), color=INK, linewidth=0.7, zorder=0)
    ax.apply_aspect()
    points_per_wire = ax.get_window_extent().height / (qubits + 0.1) * 72 / ax.figure.dpi
    for position, layer in enumerate(layers[:shown]):
        for operation in layer:
            _draw(ax, operation, _COLUMN * position, qubits, points_per_wire)
    cuts = [(qubits, circuit.num_qubits, "qubits"), (shown, len(layers), "columns")]
    ax.set_xlabel(", ".join(f"first {part} of {whole} {name}" for part, whole, name in cuts if part < whole))
    return ax


def _draw(ax: Axes, operation: Operation, x: float, qubits: int, points_per_wire: float) -> None:
    """A box on each target, or one over them all if they are neighbours, joined to dots on the controls."""
    if isinstance(operation, Gate) and not operation.uses_qubits:
        wires = np.array(operation.qubits)
        ax.vlines([x] * len(wires), wires - 0.5, wires + 0.5, color=INK, linewidth=1, linestyles="dashed")
        return
    if len(operation.qubits) > 1:
        ax.plot([x, x], [min(operation.qubits), max(operation.qubits)], color=INK, linewidth=1, zorder=1)
        ax.plot([x] * len(operation.controls), operation.controls, "o", color=INK, markersize=points_per_wire / 6)
    if isinstance(operation, Gate):
        read = sorted(f"{'x' if isinstance(leaf, Feature) else 'w'}{leaf.index}" for leaf in leaves([operation.angle]))
        lines = [operation.name, " ".join(read[:2]) + "…" * (len(read) > 2)] if read else [operation.name]
        fill = _FIXED if not read else _DATA if read[-1][0] == "x" else _WEIGHTS
    else:
        lines, fill = [shortened(operation.caption)], _DATA if operation.circuit.parameters else _FIXED
    low, high = min(operation.targets), max(operation.targets)
    spans = [(low, high)] if high - low < len(operation.targets) else [(qubit, qubit) for qubit in operation.targets]
    for top, bottom in spans:
        if top >= qubits:
            continue
        ax.add_patch(
            Rectangle((x - 0.55, top - 0.4), 1.1, bottom - top + 0.8, fc=fill, ec=INK, linewidth=0.6, zorder=2)
        )
        last, letters = min(bottom, qubits - 1), max(map(len, lines))
        upright = isinstance(operation, Gate) or top == last
        size = points_per_wire * min(0.28, (1.0 if upright else last - top + 0.7) * 1.6 / letters)
        style = {"ha": "center", "va": "center", "rotation": 0 if upright else 90, "parse_math": False, "usetex": False}
        ax.text(x, (top + last) / 2, "\n".join(lines), style, fontsize=size, linespacing=1, color=INK)
