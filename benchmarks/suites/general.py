"""Large general circuits.

Each job takes 1,000 shots of a random circuit of depth 20, through `qkern.run` on `local` and through qsim on all
cores. A layer is a random rotation of each qubit and then two-qubit gates on disjoint pairs. qsim has only single
precision, and is given the better of its fusion sizes 2 and 4. Up to 26 qubits the two take turns for five runs
each, of which the best counts. qkern's circuit differs in each run, so that nothing is kept between them.
"""

import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count

import numpy as np

import qkern
from benchmarks.harness import Row, times_in_turn
from benchmarks.random_circuits import WIRINGS, random_circuit, random_gates

SHOTS, DEPTH = 1000, 20
TARGETS = {"single": 2, "double": 1}
last_angles = (0.1 * number for number in count(1))


def qsim(width: int, wiring: str, found: list[np.ndarray]) -> list[Callable[[], None]]:
    """A run for each fusion size. Each adds the share of shots in which each qubit read 1 to ``found``."""
    import cirq
    import qsimcirq

    qubits, fixed = cirq.LineQubit.range(width), {"cx": cirq.CX, "cz": cirq.CZ}
    circuit = cirq.Circuit(
        (fixed.get(name) or getattr(cirq, name)(angle)).on(*(qubits[q] for q in targets))
        for name, targets, angle in random_gates(width, DEPTH, wiring)
    ) + cirq.measure(*qubits, key="bits")

    def run(fused: int) -> None:
        options = qsimcirq.QSimOptions(max_fused_gate_size=fused, cpu_threads=os.cpu_count())
        found.append(qsimcirq.QSimSimulator(options).run(circuit, repetitions=SHOTS).measurements["bits"].mean(axis=0))

    return [partial(run, fused) for fused in (2, 4)]


def ours(width: int, wiring: str, precision: str, runs: int, found: list[np.ndarray]) -> Callable[[], None]:
    backend = qkern.get_backend("local", precision=precision)
    qkern.run(random_circuit(21, DEPTH, wiring), backend=backend)
    circuits = [random_circuit(width, DEPTH, wiring).add("rz", 0, angle=next(last_angles)) for _ in range(runs)]

    def run() -> None:
        counts = qkern.run(circuits.pop(), backend=backend, shots=SHOTS)
        found.append(counts.tally @ counts.bits / SHOTS)

    return run


def rows() -> Iterator[Row]:
    for width, wiring in (22, WIRINGS[1]), *((24, wiring) for wiring in WIRINGS), (26, WIRINGS[2]), (28, WIRINGS[0]):
        runs, found = 5 if width <= 26 else 1, []
        own = [ours(width, wiring, precision, runs, found) for precision in TARGETS]
        *times, by_two, by_four = times_in_turn(*own, *qsim(width, wiring, found), rounds=runs)
        np.testing.assert_allclose(found, [found[-1]] * len(found), atol=0.1)
        for (precision, must), seconds in zip(TARGETS.items(), times, strict=True):
            job = f"{width} qubits, {wiring}, {precision} precision"
            yield Row(job, seconds, "qsim", min(by_two, by_four), must=must)
