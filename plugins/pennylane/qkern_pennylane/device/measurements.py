"""PennyLane's measurements, computed from qkern's expectations, counts or states for each row of angles."""

from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.measurements import ExpectationMP, ProbabilityMP, VarianceMP

from qkern import numerics
from qkern.backend import Counts, Simulator
from qkern.compile import decompose
from qkern.ir import Circuit, Observable, lower
from qkern.ir.arrays import Floats
from qkern_pennylane.observables import read_observable

_FEW_WIRES = 6
"""A matrix or a distribution on this many wires is still a short sum of Pauli strings."""
_MOST_DENSE_WIRES = 20
"""Beyond this, variances and probabilities come from expectations and not from the whole state."""


def has_observables(measurement: Any) -> bool:
    """Whether a measurement follows from a few expectations, which the engines for wide circuits give."""
    if isinstance(measurement, ExpectationMP | VarianceMP) and measurement.obs is not None:
        return measurement.obs.pauli_rep is not None or len(measurement.wires) <= _FEW_WIRES
    is_in_z = isinstance(measurement, ProbabilityMP) and measurement.obs is None and measurement.mv is None
    return is_in_z and 0 < len(measurement.wires) <= _FEW_WIRES


def source_of(tape: Any, is_simulator: bool) -> str:
    """What a tape's measurements are computed from: ``expectations``, ``counts`` or ``states``."""
    is_exact = is_simulator and not tape.shots
    is_wide = is_exact and len(tape.wires) > _MOST_DENSE_WIRES
    if all((is_wide or isinstance(each, ExpectationMP)) and has_observables(each) for each in tape.measurements):
        return "expectations"
    return "states" if is_exact else "counts"


def wanted_of(source: str, measurements: list[Any], wires: tuple[Hashable, ...]) -> tuple[Any, ...]:
    """The observables whose expectations give the measurements, or the qubits whose counts do."""
    if source != "expectations":
        return tuple(map(wires.index, _measured(measurements, wires))) if source == "counts" else ()
    found: list[Observable] = []
    for each in measurements:
        if isinstance(each, ProbabilityMP):
            qubits = list(map(wires.index, each.wires))
            found += (Observable.from_terms([("".join(bits), qubits, 1)]) for bits in product("01", repeat=len(qubits)))
        else:
            words = each.obs.pauli_rep
            found.append(
                _of_words(tuple((word, complex(weight)) for word, weight in words.items()), wires)
                if words
                else read_observable(each.obs, wires)
            )
            found += [found[-1] @ found[-1]] if isinstance(each, VarianceMP) else []
    return tuple(found)


def values_of(source: str, measurements: list[Any], wires: tuple[Hashable, ...], rows: Iterable[Any]) -> list[Any]:
    """For each measurement, its value in each of the ``rows`` of expectations, shots or states."""
    if source == "expectations":
        columns = iter(np.transpose(list(rows)))
        return [_from_columns(each, columns) for each in measurements]
    if source == "counts":
        order = _measured(measurements, wires)
        by_row = [[each.process_samples(row, order) for each in measurements] for row in rows]
    else:
        mapped = [each.map_wires({wire: qubit for qubit, wire in enumerate(wires)}) for each in measurements]
        by_row = [[qml.devices.qubit.measure(each, row) for each in mapped] for row in rows]
    return [own if isinstance(own[0], dict) else np.asarray(own) for own in zip(*by_row, strict=True)]


def shots_of(counts: Counts, shots: int | None, rng: np.random.Generator) -> Iterator[Any]:
    """Each row's outcomes as ``[shot, bit]``. A journal may hold more than the ``shots``."""
    return (counts.bits[lines].astype(np.int64) for lines in counts.shuffled(shots, rng))


def states_of(simulator: Simulator, circuit: Circuit, rows: Floats) -> Iterator[Any]:
    """Each row's state, up to a global phase, with an axis for each qubit."""
    gates, width = simulator.target.gates, circuit.num_qubits
    template, table = lower(circuit if gates is None else decompose(circuit, gates))
    for batch in numerics.batches(table.evaluate(rows), width):
        yield from (state.reshape((2,) * width).T for state in simulator.states(template.without_directives(), batch))


def single(parts: list[Any]) -> Any:
    """PennyLane leaves out the tuple around one result."""
    return parts[0] if len(parts) == 1 else tuple(parts)


@lru_cache(maxsize=1024)
def _of_words(terms: tuple[Any, ...], wires: tuple[Hashable, ...]) -> Observable:
    return read_observable(qml.pauli.PauliSentence(terms), wires)


def _measured(measurements: list[Any], wires: tuple[Hashable, ...]) -> Any:
    return qml.wires.Wires.all_wires([each.wires or qml.wires.Wires(wires) for each in measurements])


def _from_columns(measurement: Any, columns: Iterator[Floats]) -> Floats:
    if isinstance(measurement, ProbabilityMP):
        return np.column_stack([next(columns) for _ in range(2 ** len(measurement.wires))])
    mean = next(columns)
    return next(columns) - mean**2 if isinstance(measurement, VarianceMP) else mean
