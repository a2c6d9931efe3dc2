"""Running a circuit on Aer for every row of an angle matrix."""

from itertools import chain
from typing import Any

import numpy as np

from qkern.backend import Counts, PermanentError, TooLargeError
from qkern.ir.arrays import Floats
from qkern_qiskit.native import SEED_STRIDE, ParameterizedCircuit, seeds

MAX_DENSITY_QUBITS = 11
"""Up to this width one density matrix is quicker than a state vector for each of a thousand shots."""


def run_rows(simulator: Any, program: ParameterizedCircuit, angles: Floats, **options: Any) -> list[Any]:
    """The result data of each row, from one Aer job that binds the angles itself."""
    circuit = program.circuit
    if circuit.num_parameters:
        columns = dict(zip(circuit.parameters, program.values(angles).T.tolist(), strict=True))
        result = _result(simulator, circuit, parameter_binds=[columns], **options)
    else:
        result = _result(simulator, [circuit] * len(angles), **options)
    if not result.success:
        kind = TooLargeError if "Insufficient memory" in result.status else PermanentError
        raise kind(f"Aer could not run the circuit: {result.status[:300]}")
    return [experiment.data for experiment in result.results]


def _result(simulator: Any, circuits: Any, **options: Any) -> Any:
    return simulator.run(circuits, **options).result()


def sample_rows(
    simulator: Any,
    program: ParameterizedCircuit,
    angles: Floats,
    shots: int,
    seed: int,
    *,
    per_shot: bool,
    **options: Any,
) -> Counts:
    """Aer's own counts for each row.

    Where each shot is simulated on its own (``per_shot``), Aer gives shot ``s`` of row ``r`` the seed
    ``seed + 2113 r + s``, so longer rows would share shots. Each such row is then a job with a seed of its own.
    """
    batches = angles[:, None] if per_shot and shots > SEED_STRIDE else [angles]
    rows = [
        data.counts
        for batch, own in zip(batches, seeds(seed, len(batches)), strict=True)
        for data in run_rows(simulator, program, batch, shots=shots, seed_simulator=own, **options)
    ]
    digits = 2 * -(-program.circuit.num_clbits // 8)
    text = "".join([outcome[2:].zfill(digits) for row in rows for outcome in row])
    octets = np.frombuffer(bytes.fromhex(text), np.uint8).reshape(-1, digits // 2)[:, ::-1]
    return Counts(
        len(rows),
        np.repeat(np.arange(len(rows)), list(map(len, rows))),
        np.unpackbits(octets, axis=1, count=program.num_bits, bitorder="little"),
        np.fromiter(chain.from_iterable(map(dict.values, rows)), np.int64),
    )
