"""Qiskit's ``SamplerV2`` and ``EstimatorV2`` interfaces, over ``qkern.run`` and ``qkern.expectations``."""

import math
import uuid
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from qiskit.primitives import BaseEstimatorV2, BasePrimitiveJob, BaseSamplerV2, PrimitiveResult
from qiskit.primitives.containers import BitArray, DataBin, PubResult, SamplerPubResult
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from qiskit.primitives.containers.sampler_pub import SamplerPub
from qiskit.providers import JobStatus

import qkern
from qkern.backend.registry import adopted
from qkern.ir.arrays import Floats, Ints
from qkern.ir.naming import in_number_order
from qkern_qiskit.from_qiskit import free_parameters


class FinishedJob(BasePrimitiveJob):
    """A job whose work is done. ``run`` does the work itself, so that errors and Ctrl-C reach the caller."""

    def __init__(self, results: list[Any]) -> None:
        super().__init__(str(uuid.uuid4()))
        self._result = PrimitiveResult(results, metadata={"version": 2})

    def result(self) -> Any:
        return self._result

    def status(self) -> Any:
        return JobStatus.DONE

    def done(self) -> bool:
        return True

    def running(self) -> bool:
        return False

    in_final_state = done
    cancelled = cancel = running


class Sampler(BaseSamplerV2):
    """Samples the classical registers of circuits, which need not be transpiled.

    Args:
        shots: For PUBs and calls that give none.
        options: Any of ``RunOptions``, such as ``backend``. A budget covers all calls of this object and its copies.
    """

    def __init__(self, *, shots: int = 1024, **options: Any) -> None:
        self.default_shots, self._options = shots, _run_options(options)

    def run(self, pubs: Iterable[Any], *, shots: int | None = None) -> FinishedJob:
        """Run the PUBs, and return a job that already holds their results. They run under one plan and budget."""
        read = list(
            _read_pubs(pubs, partial(SamplerPub.coerce, shots=self.default_shots if shots is None else shots), 1)
        )
        groups, results = defaultdict(list), [None] * len(read)
        for index, (pub, _) in enumerate(read):
            groups[id(pub.circuit), pub.shots].append(index)
        calls = [
            {"circuit": read[own[0]][0].circuit, "X": np.vstack([_as_rows(read[k][1]) for k in own]), "shots": count}
            for (_, count), own in groups.items()
        ]
        found = iter(qkern.run([call for call in calls if _measures(call["circuit"])], **self._options))
        for call, ((_, count), members) in zip(calls, groups.items(), strict=True):
            circuit, start = call["circuit"], 0
            registers = self._registers(circuit, next(found) if _measures(circuit) else None, len(call["X"]), count)
            for index in members:
                shape = read[index][1].shape[:-1]
                own = slice(start, start := start + len(_as_rows(read[index][1])))
                data = {
                    register.name: BitArray(packed[own].reshape(*shape, *packed.shape[1:]), register.size)
                    for register, packed in registers
                }
                metadata = {"shots": count, "circuit_metadata": circuit.metadata}
                results[index] = SamplerPubResult(DataBin(**data, shape=shape), metadata=metadata)
        return FinishedJob(results)

    def _registers(self, circuit: Any, counts: Any, rows: int, shots: int) -> list[tuple[Any, Any]]:
        """Each classical register with its bits as Qiskit packs them: ``[row, shot, byte]``, the highest byte first."""
        outcomes: Ints
        if counts is None:
            warnings.warn(f"the circuit {circuit.name} measures nothing, so its result is empty", stacklevel=3)
            bits, outcomes = np.zeros((1, circuit.num_clbits), np.uint8), np.zeros((rows, shots), np.intp)
        else:
            rng = np.random.default_rng(self._options.get("random_state"))
            bits, outcomes = counts.bits, np.array(list(counts.shuffled(shots, rng)))
        packed = []
        for register in circuit.cregs:
            own = bits[:, [circuit.find_bit(bit).index for bit in register]]
            packed.append((register, np.packbits(own, axis=1, bitorder="little")[:, ::-1].take(outcomes, axis=0)))
        return packed


def _measures(circuit: Any) -> bool:
    return any(instruction.clbits for instruction in reversed(circuit.data))


class _Block(NamedTuple):
    """Some rows of a PUB that all need the same observables, and where ``[row, observable]`` goes in its result."""

    rows: Floats
    result: Floats
    cells: Ints


class Estimator(BaseEstimatorV2):
    """Estimates observables with their standard errors. Circuits need not be transpiled.

    A precision ``p`` takes ``1 / p**2`` shots for each circuit, times the sum of an observable's squared weights where
    that is over 1. With none, or 0, the option ``shots`` decides, and by default a noiseless simulator is exact.

    Args:
        default_precision: For PUBs and calls that give none.
        options: Any of ``RunOptions``, such as ``backend``. A budget covers all calls of this object and its copies.
    """

    def __init__(self, *, default_precision: float = 0.0, **options: Any) -> None:
        self.default_precision, self._options = default_precision, _run_options(options)

    def run(self, pubs: Iterable[Any], *, precision: float | None = None) -> FinishedJob:
        """Run the PUBs, and return a job that already holds their results. They run under one plan and budget."""
        coerce = partial(EstimatorPub.coerce, precision=self.default_precision if precision is None else precision)
        by_observables: dict[tuple[Any, ...], tuple[Any, list[Any], list[_Block]]] = {}
        outputs = []
        for pub, values in _read_pubs(pubs, coerce, 2):
            shape = pub.shape
            outputs.append((pub, shape, result := np.empty((2, math.prod(shape)))))
            for rows, observables, cells in _outer_products(values, pub.observables.sparse_observables_array(), shape):
                key = id(pub.circuit), pub.precision, *map(id, observables)
                by_observables.setdefault(key, (pub, observables, []))[2].append(_Block(rows, result, cells))
        by_rows = defaultdict(list)
        for pub, observables, blocks in by_observables.values():
            rows = np.vstack([block.rows for block in blocks])
            by_rows[id(pub.circuit), pub.precision, rows.shape, rows.tobytes()].append((pub, rows, observables, blocks))
        calls = [self._call(own[0][0], own[0][1], [one for each in own for one in each[2]]) for own in by_rows.values()]
        for members, found in zip(by_rows.values(), self._estimates(calls), strict=True):
            first = 0
            for _, _, observables, blocks in members:
                columns, start = slice(first, first := first + len(observables)), 0
                for block in blocks:
                    block.result[:, block.cells] = found[:, start : (start := start + len(block.rows)), columns]
        return FinishedJob([_pub_result(*output) for output in outputs])

    def _call(self, pub: Any, rows: Floats, observables: Sequence[Any]) -> dict[str, Any]:
        call = {"circuit": pub.circuit, "observables": observables, "X": rows}
        if pub.precision:
            squares = max(sum(abs(term.coeff) ** 2 for term in one if term.indices.size) for one in observables)
            call["shots"] = math.ceil(max(1.0, squares) / pub.precision**2)
        return call

    def _estimates(self, calls: list[dict[str, Any]]) -> Iterator[Floats]:
        """For each call, ``[value or error, row, observable]``."""
        for call, estimate in zip(calls, qkern.expectations(calls, **self._options), strict=True):
            found = np.array([estimate.values, estimate.errors])
            # Equal rows share their shots in qkern, but are separate experiments in Qiskit.
            for repeat, again in enumerate(_repeats(call["X"]) if estimate.shots.any() else (), 1):
                own = {"X": call["X"][again], "trial": f"{self._options.get('trial')} repeat {repeat}"}
                (estimate,) = qkern.expectations([call | own], **self._options)
                found[:, again] = estimate.values, estimate.errors
            yield found


def _outer_products(
    values: Floats, observables: Any, shape: tuple[int, ...]
) -> Iterator[tuple[Floats, list[Any], Ints]]:
    """Rows, the observables that each of them needs, and the flat place in ``shape`` of each row and observable."""
    rows = _as_rows(values)
    if 1 in (len(rows), observables.size) or not math.prod(shape):
        cells = np.arange(math.prod(shape)).reshape(len(rows), observables.size)
        yield from [(rows, list(observables.flat), cells)] if cells.size else []
        return
    row, column = np.broadcast_arrays(
        np.arange(len(rows)).reshape(values.shape[:-1]), np.arange(observables.size).reshape(observables.shape)
    )
    cells = np.argsort(row, axis=None, kind="stable").reshape(len(rows), -1)
    columns = column.ravel()[cells]
    for first in np.unique(columns[:, 0]):  # broadcasting gives two rows the same observables or none in common
        own = np.flatnonzero(columns[:, 0] == first)
        yield rows[own], list(observables.flat[columns[own[0]]]), cells[own]


def _repeats(rows: Floats) -> list[list[int]]:
    """The rows that are the second of their kind, then those that are the third, and so on."""
    seen, found = defaultdict[bytes, int](int), defaultdict(list)
    for index, key in enumerate(row.tobytes() for row in rows):
        found[seen[key]].append(index)
        seen[key] += 1
    return list(found.values())[1:]


def _pub_result(pub: Any, shape: tuple[int, ...], result: Floats) -> Any:
    data = DataBin(evs=result[0].reshape(shape), stds=result[1].reshape(shape), shape=shape)
    return PubResult(data, metadata={"target_precision": pub.precision, "circuit_metadata": pub.circuit.metadata})


def _run_options(options: dict[str, Any]) -> dict[str, Any]:
    """The options for every call of one primitive, which all draw on one budget."""
    return {"account": qkern.Account()} | options | {"backend": adopted(options.get("backend", "local"))}


def _read_pubs(pubs: Iterable[Any], coerce: Callable[[Any], Any], values_at: int) -> Iterator[tuple[Any, Floats]]:
    """Each PUB as Qiskit validates it, and its values as ``[..., parameter]`` in the order that ``qkern.run`` takes.

    Qiskit ML sends thousands of PUBs that differ only in their values, and validating each would take longer than
    simulating it. Those share the first one's validated PUB.
    """
    seen: dict[tuple[Any, ...], tuple[Any, dict[str, int], list[int]]] = {}
    for given in list(pubs):  # the list keeps each object alive, and so its id its own
        is_plain = type(given) is tuple and len(given) == values_at + 1 and type(given[-1]) in (list, np.ndarray)
        values = np.asarray(given[-1], dtype=float) if is_plain else np.empty(0)
        if (key := (*map(id, given[:-1]), values.shape) if is_plain else (id(given),)) not in seen:
            pub = coerce(given)
            position = {parameter.name: index for index, parameter in enumerate(pub.circuit.parameters)}
            names = in_number_order([parameter.name for parameter in free_parameters(pub.circuit)])
            seen[key] = pub, position, [position[name] for name in names]
        pub, position, order = seen[key]
        shape = *pub.parameter_values.shape, len(position)
        yield pub, (values.reshape(shape) if is_plain else _by_name(pub.parameter_values, position, shape))[..., order]


def _by_name(bindings: Any, position: dict[str, int], shape: tuple[int, ...]) -> Floats:
    values = np.empty(shape)
    if missing := position.keys() - {name for names in bindings.data for name in names}:
        raise ValueError(f"the PUB has no value for the circuit's parameter {min(missing)}")
    for names, columns in bindings.data.items():
        values[..., [position[name] for name in names]] = columns
    return values


def _as_rows(values: Floats) -> Floats:
    """``[..., parameter]`` as ``[row, parameter]``."""
    return values.reshape(math.prod(values.shape[:-1]), values.shape[-1])
