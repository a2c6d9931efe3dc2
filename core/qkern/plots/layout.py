"""Where on a device a kernel's circuits run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from qkern.ir.arrays import Floats
from qkern.kernels.features import QuantumFeatures
from qkern.kernels.quantum import QuantumKernel

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NUMBERED_QUBITS = 40


def plot_layout(kernel: QuantumKernel | QuantumFeatures, X: Any, *, ax: Axes | None = None) -> Axes:
    """The wiring of the kernel's device, with a colour for each region on which ``kernel(X)`` would run.

    Nothing is run. Positions follow from the wiring, and need not be those on the chip.
    """
    from matplotlib.collections import LineCollection

    from qkern.plots.style import FAINT, INK, axis, colour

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
    used: set[int] = set()
    for region, placed in enumerate(layout.placements):
        touched = {gate.qubits for gate in placed.circuit.gates() if not gate.is_directive}
        pairs = [places[list(pair)] for pair in touched if len(pair) == 2]
        ax.add_collection(LineCollection(pairs, colors=[colour(region)], linewidths=4, zorder=2))
        own = set(placed.measured).union(*touched)
        fills |= dict.fromkeys(own, colour(region))
        used |= own
    numbered = len(qubits) <= _NUMBERED_QUBITS
    size = 300 if numbered else 6000 / len(qubits)
    across, up = places[qubits].T
    ax.scatter(across, up, s=size, color=list(fills.values()), edgecolors="white", zorder=3, clip_on=False)
    for qubit in fills if numbered else ():
        ink = "white" if qubit in used else INK
        ax.text(*places[qubit], str(qubit), ha="center", va="center_baseline", fontsize=8, color=ink)  # type: ignore[call-arg]
    ax.set(aspect="equal", xticks=[], yticks=[], frame_on=False)
    ax.update_datalim([places[qubits].min(axis=0) - 0.3, places[qubits].max(axis=0) + 0.3])
    ax.autoscale_view()
    regions = len(layout.placements)
    summary = (
        f"{regions} region{'s' * (regions > 1)}, {layout.two_qubit_gates} two-qubit gates{' each' * (regions > 1)}"
    )
    ax.set_xlabel(f"{backend.name}: {summary}", parse_math=False)
    return ax


def _positions(edges: Any) -> Floats:
    """Points whose distances follow those in the graph, near ones most closely, with the long side across."""
    from scipy.optimize import minimize
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import shortest_path

    size = edges.max() + 1
    rows, columns = edges.T.astype(np.int32)
    hops = shortest_path(csr_array((np.ones(len(edges)), (rows, columns)), shape=(size, size)), directed=False)
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() / 2 + 1
    centring = np.eye(size) - 1 / size
    values, vectors = np.linalg.eigh(-centring @ hops**2 @ centring / 2)
    start = (vectors * np.sqrt(values.clip(0)))[:, :-3:-1] + np.random.default_rng(0).normal(0, 0.05, (size, 2))
    weights = (1 - np.eye(size)) / (hops + np.eye(size)) ** 2

    def stress(flat: Floats) -> tuple[float, Floats]:
        points = flat.reshape(-1, 2) @ [1, 1j]
        offsets = points[:, None] - points
        lengths = np.abs(offsets) + np.eye(size)
        pull = (4 * weights * (1 - hops / lengths) * offsets).sum(axis=1)
        return float((weights * (lengths - hops) ** 2).sum()), pull.view(np.float64)

    found = minimize(stress, start.ravel(), jac=True, method="L-BFGS-B").x.reshape(-1, 2)
    found -= found.mean(axis=0)
    points = found @ np.linalg.svd(found, full_matrices=False)[2].T @ [1, 1j]
    # A last small turn levels the edges of a square lattice; on others the fourth powers cancel.
    tilt = np.mean(np.exp(4j * np.angle(points[rows] - points[columns])))
    points *= np.exp(-0.25j * np.angle(tilt)) if tilt.real > 0.5 else 1
    return np.column_stack([points.real, points.imag])
