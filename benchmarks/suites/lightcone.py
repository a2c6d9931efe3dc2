"""Local observables of wide circuits

All Bloch vectors of a ZZ map, per row in a batch, from features to values. quimb contracts the reduced state of a
typical qubit, scaled by the width. The Qulacs loop builds a parametric circuit for each light cone once, with only the
gates that matter, and is scaled from every few cones.
"""

import time
import tracemalloc
from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Row, best_time
from qkern import get_backend
from qkern.feature_maps import ZZMap
from qkern.ir import Pauli, lower, one_qubit_paulis

Edges = list[tuple[int, int]]

LINE = [(q, q + 1) for q in range(59)]
GRID = [(q, q + 1) for q in range(100) if (q + 1) % 10] + [(q, q + 10) for q in range(90)]
HEAVY_HEX = [(start + k, start + k + 1) for start in range(0, 160, 20) for k in range(15)] + [
    edge
    for row, start in enumerate(range(0, 140, 20))
    for bridge, column in enumerate(range(1 if row % 2 else 3, 16, 4), start + 16)
    for edge in ((start + column, bridge), (bridge, start + 20 + column))
]


def zz_angle(x: np.ndarray, a: int, b: int) -> float:
    return 2 * (np.pi - x[a]) * (np.pi - x[b])


def by_quimb(x: np.ndarray, edges: Edges, reps: int, qubit: int) -> tuple[np.ndarray, float]:
    import quimb.tensor as qtn

    circuit = qtn.Circuit(len(x))
    for _ in range(reps):
        for q in range(len(x)):
            circuit.h(q)
            circuit.rz(2 * x[q], q)
        for a, b in edges:
            circuit.rzz(zz_angle(x, a, b), a, b)
    start = time.perf_counter()
    state = circuit.partial_trace([qubit], optimize="greedy")
    vector = 2 * state[1, 0].real, 2 * state[1, 0].imag, (state[0, 0] - state[1, 1]).real
    return np.array(vector), time.perf_counter() - start


class QulacsCone:
    def __init__(self, edges: Edges, reps: int, centre: int) -> None:
        from qulacs import Observable, ParametricQuantumCircuit, QuantumState

        distance = {centre: 0}
        for ring in range(reps):
            inner = {q for q, d in distance.items() if d == ring}
            distance |= {q: ring + 1 for edge in edges if inner & set(edge) for q in edge if q not in distance}
        place = {q: k for k, q in enumerate(distance)}
        self.circuit, self.state, self.terms = ParametricQuantumCircuit(len(place)), QuantumState(len(place)), []
        for reach in range(reps, 0, -1):
            for q in (q for q in place if distance[q] <= reach):
                self.circuit.add_H_gate(place[q])
                if distance[q] < reach:
                    self.circuit.add_parametric_RZ_gate(place[q], 0)
                    self.terms.append((q, -1))
            for a, b in (edge for edge in edges if min(distance.get(q, reps) for q in edge) < reach):
                self.circuit.add_parametric_multi_Pauli_rotation_gate([place[a], place[b]], [3, 3], 0)
                self.terms.append((a, b))
        self.observables = [Observable(len(place)) for _ in "XYZ"]
        for observable, letter in zip(self.observables, "XYZ", strict=True):
            observable.add_operator(1.0, f"{letter} 0")

    def __call__(self, x: np.ndarray) -> list[float]:
        a, b = np.array(self.terms).T
        for number, angle in enumerate(np.where(b < 0, 2 * x[a], zz_angle(x, a, b)).tolist()):
            self.circuit.set_parameter(number, -angle)
        self.state.set_zero_state()
        self.circuit.update_quantum_state(self.state)
        return [observable.get_expectation_value(self.state) for observable in self.observables]


def compare(name: str, edges: Edges, reps: int, count: int, typical: int, must: float) -> Iterator[Row]:
    width, local = 1 + max(map(max, edges)), get_backend("local")
    X = np.random.default_rng(0).uniform(0, 1, (count, width))
    template, table = lower(ZZMap(reps=reps, entanglement=edges).circuit(width))
    start = time.perf_counter()
    first = local.bloch_vectors(template, table.evaluate(X[:1]))[0]
    analysis = time.perf_counter() - start
    ours = best_time(lambda: local.bloch_vectors(template, table.evaluate(X))) / count
    job = f"{name}, {reps} repetitions"

    vector, seconds = by_quimb(X[0], edges, reps, typical)
    np.testing.assert_allclose(first[typical], vector, atol=1e-9)
    yield Row(job, ours, "quimb", seconds * width, must=must, note=f"the first call takes {analysis:.2f} s")

    cones = {q: QulacsCone(edges, reps, q) for q in range(1, width, 7)}
    np.testing.assert_allclose([cone(X[0]) for cone in cones.values()], first[list(cones)], atol=1e-9)
    loop = best_time(lambda: [cone(X[0]) for cone in cones.values()], warm_up=False) * width / len(cones)
    yield Row(job, ours, "Qulacs loop", loop, must=3)
    one = best_time(lambda: local.bloch_vectors(template, table.evaluate(X[:1])), seconds=0.2)
    yield Row(f"{job}, one row", one, "Qulacs loop", loop)


def rows() -> Iterator[Row]:
    # Numba and quimb's own compiled helpers are loaded before any clock starts.
    get_backend("local:lightcone").bloch_vectors(lower(ZZMap().circuit(30))[0], np.ones((1, 59)))
    by_quimb(np.ones(60), LINE, 2, 30)
    yield from compare("heavy-hex 156", HEAVY_HEX, 2, 1000, 68, 1000)
    yield from compare("heavy-hex 156", HEAVY_HEX, 3, 1000, 68, 1000)
    yield from compare("10 x 10 grid", GRID, 2, 1000, 44, 1000)
    yield from compare("line of 60", LINE, 8, 64, 30, 100)

    local, X = get_backend("local"), np.random.default_rng(0).uniform(0, 1, (10_000, 156))
    template, table = lower(ZZMap(reps=3, entanglement=HEAVY_HEX).circuit(156))
    tracemalloc.start()
    local.bloch_vectors(template, table.evaluate(X))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield Row("heavy-hex 156, 3 repetitions, 10,000 rows: memory", peak / 2**20, unit="MiB", at_most=1024)

    angles, singles = table.evaluate(X[:1000]), one_qubit_paulis(156)
    pairs = singles + tuple(Pauli(edge, a + b) for edge in HEAVY_HEX for a in "XYZ" for b in "XYZ")
    job, weights = "heavy-hex 156, 3 repetitions", np.ones((1000, len(singles)))
    yield Row(
        f"{job}, with all neighbouring pairs", best_time(lambda: local.expectations(template, angles, pairs)) / 1000
    )
    seconds = best_time(lambda: local.expectation_gradient(template, angles, singles, weights))
    yield Row(f"{job}, gradient in every angle", seconds / 1000)
