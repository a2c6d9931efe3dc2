"""Large general circuits.

Each job takes 1,000 shots of a random circuit of depth 20, through `qkern.run` on `local` and through qsim on all
cores. A layer is a random rotation of each qubit and then two-qubit gates on disjoint pairs. qsim has only single
precision, and is given the better of its fusion sizes 2 and 4. Up to 24 qubits each side has its best of three runs,
and qkern's circuit differs in each, so that nothing is kept between them.
"""

import os
from collections.abc import Iterator
from functools import partial
from itertools import count

import numpy as np

import qkern
from benchmarks.harness import Row, best_time
from benchmarks.random_circuits import WIRINGS, random_circuit, random_gates

SHOTS, DEPTH = 1000, 20
once = partial(best_time, seconds=0, warm_up=False)
last_angles = (0.1 * number for number in count(1))


def qsim(width: int, wiring: str, runs: int) -> tuple[float, np.ndarray]:
    """Its time, and the share of shots in which each qubit read 1."""
    import cirq
    import qsimcirq

    qubits, found = cirq.LineQubit.range(width), []
    fixed = {"cx": cirq.CX, "cz": cirq.CZ}
    circuit = cirq.Circuit(
        (fixed.get(name) or getattr(cirq, name)(angle)).on(*(qubits[q] for q in targets))
        for name, targets, angle in random_gates(width, DEPTH, wiring)
    ) + cirq.measure(*qubits, key="bits")

    def run(fused: int) -> None:
        options = qsimcirq.QSimOptions(max_fused_gate_size=fused, cpu_threads=os.cpu_count())
        found.append(qsimcirq.QSimSimulator(options).run(circuit, repetitions=SHOTS).measurements["bits"])

    return min(once(partial(run, fused)) for fused in (2, 4) * runs), found[0].mean(axis=0)


def ours(width: int, wiring: str, precision: str, runs: int) -> tuple[float, np.ndarray]:
    backend, found = qkern.get_backend("local", precision=precision), []
    qkern.run(random_circuit(21, DEPTH, wiring), backend=backend)
    circuits = [random_circuit(width, DEPTH, wiring).add("rz", 0, angle=next(last_angles)) for _ in range(runs)]
    seconds = min(once(lambda c=c: found.append(qkern.run(c, backend=backend, shots=SHOTS))) for c in circuits)
    return seconds, found[0].tally @ found[0].bits / SHOTS


def rows() -> Iterator[Row]:
    for width, wiring in (22, WIRINGS[1]), *((24, wiring) for wiring in WIRINGS), (26, WIRINGS[2]), (28, WIRINGS[0]):
        runs = 3 if width <= 24 else 1
        theirs, expected = qsim(width, wiring, runs)
        for precision, must in ("single", 2), ("double", 1):
            seconds, found = ours(width, wiring, precision, runs)
            np.testing.assert_allclose(found, expected, atol=0.1)
            yield Row(f"{width} qubits, {wiring}, {precision} precision", seconds, "qsim", theirs, must=must)
