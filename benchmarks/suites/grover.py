"""Grover, pattern-matching and Shor circuits.

Times are per feature state, through `FidelityKernel` with the default back end, from the samples to the matrix. Aer
gets the sample already loaded by X gates, and for texts a circuit laid out to suit it; only its simulation is timed.
"""

import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Row, best_time
from qkern import DiscreteLog, FidelityKernel, GroverSearch, IntervalKernel, export
from qkern.algorithms import adder, count_queries, iterations_and_phase, to_bits
from qkern.algorithms.bits import index_width, registers
from qkern.datasets import make_indicators, make_pattern_texts
from qkern.feature_maps import GroverMap, PatternMap
from qkern.ir import Circuit, Gate

PATTERN = "110100"
MPS = "matrix_product_state"
_FRESH_PROCESS = """
import resource, time
from qkern import FidelityKernel
from qkern.datasets import make_pattern_texts
from qkern.feature_maps import PatternMap
FidelityKernel(PatternMap("110100", 4))(make_pattern_texts(2, 32, "110100")[0])
X = make_pattern_texts(1, 1024, "110100")[0]
start = time.perf_counter()
FidelityKernel(PatternMap("110100", 128))(X)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def per_state(feature_map, X, positions, size) -> float:
    kernel = FidelityKernel(feature_map)
    np.testing.assert_allclose(kernel(X), IntervalKernel(feature_map.interval, size)(positions), atol=1e-9)
    return best_time(lambda: kernel(X)) / len(np.unique(feature_map.encode(X), axis=0))


def aer_seconds(circuit, method: str, expected=None) -> float:
    """Aer's time for a circuit. Its first qubits must end in an even mixture of the ``expected`` outcomes."""
    from qiskit_aer import AerSimulator

    simulator = AerSimulator(method=method, enable_truncation=False)
    circuit.save_probabilities(range(1 if expected is None else len(expected).bit_length() - 1))
    start = time.perf_counter()
    probabilities = simulator.run(circuit, shots=1).result().data()["probabilities"]
    seconds = time.perf_counter() - start
    if expected is not None:
        np.testing.assert_allclose(probabilities, expected / expected.sum(), atol=1e-6)
    return seconds


def interval_at(position, size: int) -> np.ndarray:
    return (np.arange(size) - position) % size < size // 8


def grover_for_aer(table):
    circuit = GroverMap(len(table) // 8).circuit(len(table))
    bound = circuit.bind(to_bits(table.argmax(), circuit.num_features).tolist())
    gates = [Gate("x", g.targets) if g.name == "rx" else g for g in bound.gates() if g.name != "rx" or g.angle]
    return export(Circuit(circuit.num_qubits, gates), "qiskit")


def pattern_for_aer(text: str, *, whole: bool = True):
    """The pattern map laid out for a matrix product state, or only its first iteration.

    qkern's own circuit takes Aer many times longer, so this one has no fan-out, no test for wrapped matches, the
    short registers side by side, and each reflection as one diagonal gate.
    """
    from qiskit import QuantumCircuit
    from qiskit.circuit.library import DiagonalGate

    size, width = len(text), index_width(len(text))
    output, pattern, index, symbols = map(list, registers(width, len(PATTERN), width, size))
    iterations, phase = iterations_and_phase(1 / size)
    search, compare, circuit = (QuantumCircuit(symbols[-1] + 1) for _ in range(3))
    for bit, control in enumerate(index):
        for k in range(size - (1 << bit)):
            compare.cswap(control, symbols[k], symbols[k + (1 << bit)])
    compare.cx(symbols[: len(pattern)], pattern)
    search.x([qubit for qubit, bit in zip(symbols + pattern, text + PATTERN, strict=True) if bit == "1"])
    search.h(index)
    for _ in range(iterations if whole else 1):
        search.compose(compare, inplace=True)
        search.append(DiagonalGate([np.exp(1j * phase)] + [1] * (2 ** len(pattern) - 1)), pattern)
        search.compose(compare.inverse(), inplace=True)
        search.h(index)
        search.append(DiagonalGate([np.exp(1j * phase)] + [1] * (size - 1)), index)
        search.h(index)
    if not whole:
        return search
    circuit.h(output[:-3])
    return circuit.compose(search).compose(export(adder(width), "qiskit"), output + index).compose(search.inverse())


def rows() -> Iterator[Row]:
    for size, must in (256, 2), (1024, 50):
        X, _, positions = make_indicators(100, size, return_positions=True, random_state=0)
        theirs = aer_seconds(grover_for_aer(X[0]), "statevector", interval_at(positions[0], size))
        ours = per_state(GroverMap(size // 8), X, positions, size)
        yield Row(f"Grover map, N={size:,}", ours, "Aer statevector", theirs, must=must)
    X, _, positions = make_indicators(4, 1 << 14, sparse=True, return_positions=True, random_state=0)
    yield Row("Grover map, N=16,384", per_state(GroverMap(1 << 11), X, positions, 1 << 14))

    texts = {n: make_pattern_texts(30, n, PATTERN, return_positions=True, random_state=0) for n in (32, 64, 1024)}
    times = {n: per_state(PatternMap(PATTERN, n // 8), X, positions, n) for n, (X, _, positions) in texts.items()}
    aer_32 = aer_seconds(pattern_for_aer(texts[32][0][0]), MPS, interval_at(texts[32][2][0], 32))
    yield Row("Pattern map, N=32", times[32], "Aer MPS", aer_32)
    iterations = count_queries(PatternMap(PATTERN, 8).circuit(64))
    aer_64 = iterations * aer_seconds(pattern_for_aer(texts[64][0][0], whole=False), MPS)
    note = f"Aer timed on one of the {iterations} iterations, and scaled"
    yield Row("Pattern map, N=64", times[64], "Aer MPS", aer_64, must=500, note=note)
    job = f"Pattern map, N=1,024 ({PatternMap(PATTERN, 128).circuit(1024).num_qubits:,} qubits)"
    yield Row(job, times[1024], "Aer MPS at N=32", aer_32, must=1)
    fresh = subprocess.run([sys.executable, "-c", _FRESH_PROCESS], capture_output=True, check=True, text=True)
    seconds, kibibytes = map(float, fresh.stdout.split())
    yield Row("The same, one text, building the circuit too", seconds, "Aer MPS at N=32", aer_32, must=1)
    yield Row("The same, peak memory of the process", kibibytes / 1024, unit="MiB", at_most=2048)

    X = np.eye(1024, dtype=np.int8)[::4]
    yield Row("GroverSearch, N=1,024, per function", best_time(lambda: GroverSearch().transform(X)) / len(X))
    elements = np.arange(1, 251, 10)
    seconds = best_time(lambda: DiscreteLog(251, random_state=0).transform(elements))
    yield Row("DiscreteLog, p=251 (53 qubits), per verified logarithm", seconds / len(elements))
