"""PennyLane devices as exact simulators or as samplers."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pennylane as qml

from qkern import numerics
from qkern.backend import (
    Backend,
    Counts,
    Limits,
    PermanentError,
    QubitCalibration,
    Sampler,
    Simulator,
    Target,
    get_backend,
)
from qkern.ir import Circuit, Template
from qkern.ir.arrays import Complexes, Floats
from qkern_pennylane.operations import LABELS
from qkern_pennylane.privacy import Withheld, discreetly
from qkern_pennylane.source import Source

_Result = TypeVar("_Result")
_PUBLIC_OPTIONS = ("wires", "paid", "noisy")
_MAX_QUBITS = 28
# A call that fails returns nothing, so little paid work goes into each.
_PAID_CIRCUITS_PER_JOB = 20


def open_device(
    name: str, /, *, device: Any = None, paid: bool | None = None, noisy: bool | None = None, **options: Any
) -> Backend:
    """A device by name, with its ``options``, or as an object.

    Any but PennyLane's own simulators counts as ``paid`` and ``noisy`` unless the caller says otherwise.
    """
    for option, value in ("paid", paid), ("noisy", noisy):
        if not isinstance(value, bool | None):
            raise TypeError(f"{option} must be True or False, not a {type(value).__name__}")
    source = Source(name or ("default.qubit" if device is None else ""), device, options)
    flip = source.readout_error
    # A copy whose device was withheld can run nothing, and says so rather than ask for a budget.
    paid = not (source.is_local or source.kind is Withheld) if paid is None else paid
    noisy = bool(flip) or (source.is_transformed or not source.is_local if noisy is None else noisy)
    width = len(source.wires) if source.wires else None
    if source.is_local:
        most = _MAX_QUBITS // 2 if issubclass(source.kind, qml.devices.DefaultMixed) else _MAX_QUBITS
        width = min(width or most, most)
    target = Target(
        width,
        LABELS,
        qubit_calibration=dict.fromkeys(range(width or 0), QubitCalibration((flip, flip))) if flip else {},
        noisy=noisy,
        limits=Limits(circuits_per_job=_PAID_CIRCUITS_PER_JOB) if paid else Limits(),
        paid=paid,
    )
    if paid:
        return ShotSampler(source, target)
    if not noisy and (source.is_local or _gives(source, lambda _: qml.state())):
        return StateSimulator(source, target)
    exact = source.is_local or _gives(source, lambda wires: qml.probs(wires=wires))
    return (ProbabilitySampler if exact else ShotSampler)(source, target)


def _gives(source: Source, measure: Callable[[Sequence[Hashable]], Any]) -> bool:
    """Whether a free device makes this measurement without shots."""
    try:
        source.execute(Template(Circuit(1).add("x", 0), 0), [np.empty(0)], measure)
    except Exception:  # each plugin refuses with an error of its own; any other fault returns on the first run
        return False
    return True


class _OnDevice(Backend):
    def __init__(self, source: Source, target: Target) -> None:
        self._source, self.target = source, target
        self._shown: Mapping[str, Any] = {}

    @property
    def options(self) -> Mapping[str, Any]:
        return self._shown

    @options.setter
    def options(self, given: Mapping[str, Any]) -> None:
        plain = self._source.is_local and not self._source.is_transformed
        self._shown = {k: v if plain or k in _PUBLIC_OPTIONS else Withheld() for k, v in given.items()}

    def identity(self) -> object:
        return ["pennylane", self._source.fingerprint, self.target.noisy]

    def __reduce_ex__(self, protocol: Any) -> Any:
        options = dict(self.options)
        if hasattr(options.get("device"), "_statevector"):  # Lightning's cannot be pickled, and is made when needed
            options["device"] = copy(options["device"])
            options["device"]._statevector = None
        return partial(get_backend, self.name, **options), ()

    def _guarded(self, action: Callable[[], _Result]) -> _Result:
        return action() if self._source.is_local else discreetly(self.name, action)

    def _broadcast(self, template: Template, angles: Floats, measure: Callable[[Sequence[Hashable]], Any]) -> Any:
        """Exact results with one leading row per row of ``angles``, in batches that take little memory."""
        width = len(self._source.wires or range(template.num_qubits))
        # Any device but PennyLane's state-vector simulators may hold density matrices.
        pure = self._source.is_local and not issubclass(self._source.kind, qml.devices.DefaultMixed)
        varies = any(gate.slot is not None for gate in template.gates())
        for batch in numerics.batches(angles, width if pure else 2 * width):
            columns = batch.T if varies and len(batch) > 1 else batch[0]
            result = np.asarray(self._guarded(partial(self._source.execute, template, [columns], measure))[0])
            yield result if columns.ndim == 2 else np.broadcast_to(result, (len(batch), *result.shape))


class StateSimulator(_OnDevice, Simulator):
    """A noiseless device that returns state vectors or density matrices."""

    def states(self, template: Template, angles: Floats) -> Complexes:
        width = template.num_qubits
        # PennyLane's first wire is the highest bit. The device's further wires come last, and are all 0.
        backwards = Template(Circuit(width, [template.circuit.on(reversed(range(width)))]), template.num_slots)
        batches = map(_vectors, self._broadcast(backwards, angles, lambda _: qml.state()))
        return np.concatenate([b.reshape(len(b), 1 << width, -1)[:, :, 0] for b in batches], dtype=np.complex128)


def _vectors(states: Complexes) -> Complexes:
    """State vectors as they are, and those of pure density matrices: each column is a multiple of the state."""
    if states.ndim == 2:
        return states
    columns = states[np.arange(len(states)), :, np.einsum("rii->ri", states).real.argmax(axis=1)]
    return np.asarray(columns / np.linalg.norm(columns, axis=1, keepdims=True))


class ProbabilitySampler(_OnDevice, Sampler):
    """A free device whose exact probabilities are sampled here, so that a seed fixes the counts."""

    def sample(self, program: Any, angles: Floats, shots: int, seed: int) -> Counts:
        template, measured = program
        rng = np.random.default_rng(seed)
        batches = self._broadcast(template, angles, lambda wires: qml.probs(wires=[wires[q] for q in measured[::-1]]))
        return Counts.stack([Counts.draw(batch, shots, rng) for batch in batches])


class ShotSampler(_OnDevice, Sampler):
    """A device that takes the shots itself. Each circuit is its own tape, as few such devices broadcast."""

    def sample(self, program: Any, angles: Floats, shots: int, seed: int) -> Counts:
        template, measured = program

        def measure(wires: Sequence[Hashable]) -> Any:
            return qml.counts(wires=[wires[q] for q in measured])

        run = partial(self._source.execute, template, list(angles), measure, shots, None if self.target.paid else seed)
        results = self._guarded(run)
        if any(len(outcome) != len(measured) for tally in results for outcome in tally):
            raise PermanentError(f"{self.name} returned outcomes that are not of {len(measured)} bits")
        return Counts.from_dicts(results, len(measured))
