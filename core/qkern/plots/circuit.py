"""A circuit: its diagram, and where on a device it runs."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Rectangle

from qkern.ir import Circuit, Feature, Gate
from qkern.ir.circuit import Operation
from qkern.ir.drawing import columns
from qkern.ir.expr import leaves
from qkern.plots.style import FAINT, INK, axis, colour, shortened

_MAX_QUBITS, _MAX_COLUMNS, _NUMBERED_QUBITS = 12, 18, 40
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


def plot_layout(kernel: Any, X: Any, *, ax: Axes | None = None) -> Axes:
    """The wiring of a kernel's or ``QuantumFeatures``' device, with a colour for each region used for ``X``.

    Nothing is run. Positions follow from the wiring, and need not be those on the chip.
    """
    backend = kernel.opened_backend()
    if not backend.target.edges:
        raise ValueError(f"{backend.name} has no fixed wiring, so there is no layout to plot")
    layout, edges = kernel.layout(X), np.array(sorted(backend.target.edges))
    qubits = np.unique(edges)
    places = np.zeros((qubits[-1] + 1, 2))
    places[qubits] = _positions(np.searchsorted(qubits, edges))
    ax = axis(ax)
    ax.add_collection(LineCollection(list(places[edges]), colors=FAINT, linewidths=1.5, zorder=1))
    fills: dict[int, Any] = dict.fromkeys(qubits.tolist(), FAINT)
    for region, placed in enumerate(layout.placements):
        touched = {gate.qubits for gate in placed.circuit.gates() if not gate.is_directive}
        pairs = [places[list(pair)] for pair in touched if len(pair) == 2]
        ax.add_collection(LineCollection(pairs, colors=[colour(region)], linewidths=4, zorder=2))
        fills |= dict.fromkeys(set(placed.measured).union(*touched), colour(region))
    numbered = len(qubits) <= _NUMBERED_QUBITS
    size = 300 if numbered else 6000 / len(qubits)
    across, up = places[qubits].T
    ax.scatter(across, up, s=size, color=list(fills.values()), edgecolors="white", zorder=3, clip_on=False)
    for qubit in fills if numbered else ():
        ink = INK if fills[qubit] == FAINT else "white"
        ax.text(*places[qubit], str(qubit), ha="center", va="center_baseline", fontsize=8, color=ink)  # type: ignore[call-arg]
    ax.set(aspect="equal", xticks=[], yticks=[], frame_on=False)
    ax.update_datalim([places[qubits].min(axis=0) - 0.3, places[qubits].max(axis=0) + 0.3])
    ax.autoscale_view()
    summary = f"{len(layout.placements)} region(s) of {layout.two_qubit_gates} two-qubit gates"
    ax.set_xlabel(f"{backend.name}: {summary}", parse_math=False)
    return ax


def _positions(edges: Any) -> Any:
    """Points whose distances follow those in the graph (multidimensional scaling), with the long side across."""
    import rustworkx
    from sklearn.decomposition import PCA
    from sklearn.manifold import smacof

    (graph := rustworkx.PyGraph()).extend_from_edge_list(list(map(tuple, edges.tolist())))
    hops = rustworkx.distance_matrix(graph, null_value=np.inf)
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() / 2 + 1
    start = PCA(2, random_state=0).fit_transform(hops**2) + np.random.default_rng(0).normal(0, 0.05, (len(hops), 2))
    return PCA(2).fit_transform(smacof(hops, init=start, n_init=1, eps=1e-9, normalized_stress=False)[0])
