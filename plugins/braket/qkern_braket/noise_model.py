"""The channels that a Braket ``NoiseModel`` puts at the start, after each gate and before each measurement."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from itertools import permutations
from typing import Any

import numpy as np
from braket import circuits
from braket.circuits import noise_model as criteria
from braket.circuits.measure import Measure
from braket.circuits.translations import BRAKET_GATES

from qkern.backend import PermanentError
from qkern.backend.fingerprint import fingerprint
from qkern.ir import Gate, library
from qkern_braket.reading import MARKED_NAMES

Placement = tuple[Any, tuple[int, ...]]
"""One of Braket's channels or one of qkern's gates, and its qubits."""

_HONOURED = (
    criteria.GateCriteria,
    criteria.MeasureCriteria,
    criteria.ObservableCriteria,
    criteria.QubitInitializationCriteria,
)
_GATES = {**BRAKET_GATES, "u": circuits.Gate.U}


class _UnknownAngle(circuits.FreeParameter):
    """Raises ``TypeError`` for ``==``, as a free parameter does for other comparisons."""

    __hash__ = circuits.FreeParameter.__hash__

    def __eq__(self, other: object) -> bool:
        raise TypeError


class NoisePlacer:
    """A checked copy of a noise model."""

    written_gates = tuple(MARKED_NAMES.values())

    def __init__(self, model: Any, max_qubits: int) -> None:
        if not isinstance(model, criteria.NoiseModel):
            raise TypeError(f"noise_model must be a Braket NoiseModel, not a {type(model).__name__}")
        self._model = deepcopy(model)
        self._by_type = self._model.get_instructions_by_type()
        for item in self._model.instructions:
            _check(item.noise, item.criteria)
        places = [item.criteria for item in self._model.instructions]
        self.named_qubits = max((_named_qubits(w) if type(w) in _HONOURED else max_qubits for w in places), default=0)
        """One more than the highest qubit that the model may treat unlike the others."""

    def identity(self) -> object:
        # Criteria hold sets, whose order differs between processes.
        instructions = [
            [
                [str(matrix.tolist()) for matrix in item.noise.to_matrix()],
                type(item.criteria).__name__,
                [_listed(item.criteria.get_keys(key)) for key in item.criteria.applicable_key_types()],
                *([] if type(item.criteria) in _HONOURED else [_own_fingerprint(item.criteria)]),
            ]
            for item in self._model.instructions
        ]
        # Version 0.1 left out some of a model's noise, so its counts must not match.
        return [*instructions, "noise version 2"]

    def added_to(self, gates: Iterable[Gate], qubits: Sequence[int], measured: Sequence[int]) -> Iterator[Placement]:
        """The gates with the model's channels. Those between two marks get only the noise of the marked gate."""
        start = criteria.NoiseModel(self._by_type.initialization_noise).apply(circuits.Circuit().i(qubits))
        for each in start.instructions:
            if isinstance(each.operator, circuits.Noise):
                yield each.operator, tuple(map(int, each.target))
        within_marks, written = set[int](), list(MARKED_NAMES)
        for gate in gates:
            if not gate.is_unitary:
                within_marks ^= set(gate.qubits)
                if within_marks.isdisjoint(gate.qubits) and (number := int(gate.value(None))) < len(written):
                    yield from self._after_gate(written[number], gate.qubits, None)
                continue
            yield gate, gate.qubits
            if within_marks.isdisjoint(gate.qubits):
                angle = gate.angle if isinstance(gate.angle, float) else None
                yield from self._after_gate(library.BRAKET_NAMES[gate.label], gate.qubits, angle)
        yield from ((noise, (qubit,)) for qubit in measured for noise in self._before_measuring(qubit))

    def acts_on(self, instruction: str) -> bool:
        """Whether it has noise, on some qubits, after the gate that is marked under this name."""
        if instruction not in self.written_gates:
            return False
        name = list(MARKED_NAMES)[self.written_gates.index(instruction)]
        width = 1 if name == "unitary" else library.BRAKET_GATES[name].num_qubits
        places = permutations(range(max(self.named_qubits, width)), width)
        return any(any(self._after_gate(name, qubits, None)) for qubits in places)

    def misreadings(self, qubit: int) -> tuple[float, float]:
        """The chances of reading 1 from a 0, and of reading 0 from a 1."""
        chances = np.eye(2)
        for noise in self._before_measuring(qubit):
            chances = (np.abs(noise.to_matrix()) ** 2).sum(axis=0) @ chances
        return float(chances[1, 0]), float(chances[0, 1])

    def _after_gate(self, name: str, qubits: tuple[int, ...], angle: float | None) -> Iterator[Placement]:
        """After Braket's gate ``name``, whose target is the last of ``qubits``. An ``angle`` of ``None`` is unknown."""
        if name == "unitary":
            gate = circuits.Gate.Unitary(np.eye(1 << len(qubits)))
        else:
            value = _UnknownAngle("unknown") if angle is None else angle
            gate = _GATES[name](*[value] * len(inspect.signature(_GATES[name]).parameters))
        control, target = qubits[: -gate.qubit_count], qubits[-gate.qubit_count :]
        for item in self._by_type.gate_noise:
            try:
                matches = item.criteria.instruction_matches(circuits.Instruction(gate, target, control=control))
            except TypeError:
                raise PermanentError(
                    f"the noise model's {type(item.criteria).__name__} reads the angle of {gate.name}; qkern places "
                    "noise once for all rows, so criteria may go only by a gate's type and qubits"
                ) from None
            if matches and item.noise.qubit_count not in (1, len(target)):
                raise PermanentError(f"the noise model puts {item.noise.name} on {gate.name}, which has another width")
            if matches:
                places = [target] if item.noise.qubit_count == len(target) else [(qubit,) for qubit in target]
                yield from ((item.noise, place) for place in places)

    def _before_measuring(self, qubit: int) -> list[Any]:
        """Noise on measuring a qubit or, failing that, on observing its Z. A model with both means them as one."""
        measure = circuits.Instruction(Measure(), qubit)
        observe = circuits.ResultType.Sample(circuits.Observable.Z(), qubit)
        return [
            item.noise
            for item in self._by_type.readout_noise
            if isinstance(item.criteria, criteria.MeasureCriteria) and item.criteria.instruction_matches(measure)
        ] or [
            item.noise
            for item in self._by_type.readout_noise
            if isinstance(item.criteria, criteria.ObservableCriteria) and item.criteria.result_type_matches(observe)
        ]


def _check(noise: Any, where: Any) -> None:
    if any(getattr(parameter, "expression", None) for parameter in getattr(noise, "parameters", ())):
        raise ValueError("the noise model has free parameters; bind them first")
    if not isinstance(where, _HONOURED):
        known = ", ".join(kind.__name__ for kind in _HONOURED)
        raise ValueError(f"qkern cannot apply a noise model's {type(where).__name__}; it applies {known}")
    if isinstance(where, criteria.ObservableCriteria):
        kinds = where.get_keys(criteria.CriteriaKey.OBSERVABLE)
        if kinds is not criteria.CriteriaKeyResult.ALL and circuits.Observable.Z not in kinds:
            raise ValueError(
                f"the noise model has ObservableCriteria for {min(kind.__name__ for kind in kinds)} but not for Z; "
                "qkern rotates every basis into Z, so state readout noise with MeasureCriteria"
            )


def _named_qubits(where: Any) -> int:
    keys = where.get_keys(criteria.CriteriaKey.QUBIT)
    return 0 if keys is criteria.CriteriaKeyResult.ALL else max((1 + int(np.max(key)) for key in keys), default=0)


def _own_fingerprint(where: Any) -> str:
    """A user's own kind of criteria need not be described by its keys."""
    methods = {name: item for name, item in vars(type(where)).items() if inspect.isfunction(item)}
    return fingerprint({"criteria": where, "methods": methods})


def _listed(keys: Any) -> list[str]:
    return ["all"] if keys is criteria.CriteriaKeyResult.ALL else sorted(map(str, keys))
