"""PennyLane devices as exact simulators or as samplers.

PennyLane's plugins take credentials under any name and in any object, so nothing of theirs is shown or stored.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pennylane as qml

from qkern import numerics
from qkern.backend import Counts, Limits, PermanentError, QubitCalibration, Sampler, Simulator, Target, get_backend
from qkern.ir import Circuit, Pauli, Template
from qkern.ir.arrays import Complexes, Floats
from qkern_pennylane import noise
from qkern_pennylane.identity import DeviceSettings, former_fingerprint
from qkern_pennylane.operations import LABELS
from qkern_pennylane.source import MAX_MIXED_QUBITS, DeviceSource, Measure, Withheld

_PUBLIC_OPTIONS = ("wires", "paid", "noisy", "known_as")
_MAX_QUBITS = 28
# PennyLane's simulators work in up to this many arrays of the state's size.
_WORKING_COPIES = 5
# Below this width, reading whole states is quicker than asking a compiled simulator for each expectation.
_EXPECTATIONS_FROM_QUBITS = 12
# A call that fails returns nothing, so little paid work goes into each.
_PAID_CIRCUITS_PER_JOB = 20


def open_device(
    name: str, /, *, device: Any = None, paid: Any = None, noisy: Any = None, known_as: Any = None, **options: Any
) -> Sampler:
    """A device by name, with its ``options``, or as an object.

    Any but PennyLane's own simulators counts as ``paid`` and ``noisy`` unless the caller says otherwise.
    ``known_as`` is the name under which the journal knows the device, in place of a hash of its settings.
    """
    if not isinstance(known_as, str | None):
        raise TypeError(f"known_as must be text, not a {type(known_as).__name__}")
    for option, value in ("paid", paid), ("noisy", noisy):
        if not isinstance(value, bool | None):
            raise TypeError(f"{option} must be True or False, not a {type(value).__name__}")
    source = DeviceSource(name or ("default.qubit" if device is None else ""), device, options)
    # A pickled copy has lost its device. It counts as free, so that it reports that and not a missing budget.
    paid = not (source.is_local or source.kind is Withheld) if paid is None else paid
    noisy = bool(source.readout_error) or (source.is_transformed or not source.is_local if noisy is None else noisy)
    kind: type[_OnDevice] = ShotSampler
    if not (paid or noisy) and source.measures_exactly(lambda _: [qml.state()]):
        kind = StateSimulator
    elif not paid and source.measures_exactly(lambda wires: [qml.probs(wires=wires)]):
        kind = ProbabilitySampler
    return kind(source, _target(source, paid, noisy), known_as or "")


def _target(source: DeviceSource, paid: bool, noisy: bool) -> Target:
    width, flip = len(source.wires) if source.wires else None, source.readout_error
    if source.is_local:
        most = _MAX_QUBITS if source.is_pure and not flip else MAX_MIXED_QUBITS
        width = min(width or most, most)
    readout = dict.fromkeys(range(width or 0), QubitCalibration((flip, flip))) if flip else {}
    limits = Limits(circuits_per_job=_PAID_CIRCUITS_PER_JOB) if paid else Limits()
    target = Target(width, LABELS, qubit_calibration=readout, noisy=noisy, limits=limits, paid=paid)
    if not (noisy and source.is_transformed):
        return target
    wires = source.wires or range(width or _MAX_QUBITS)
    names = noise.names_to_mark(wires)
    return replace(target, gates=LABELS | {"mark"}, noise_by_gate=True, written_gates=names, fixed_qubits=len(wires))


class _OnDevice(Sampler):
    """What all kinds share: the identity, the options that may be shown, and exact results in batches."""

    def __init__(self, source: DeviceSource, target: Target, known_as: str) -> None:
        self._source, self.target, self.known_as = source, target, known_as
        self._shown: Mapping[str, Any] = {}

    @property
    def options(self) -> Mapping[str, Any]:
        return self._shown

    @options.setter
    def options(self, given: Mapping[str, Any]) -> None:
        plain = self._source.is_local and not self._source.is_transformed
        self._shown = {k: v if plain or k in _PUBLIC_OPTIONS else Withheld() for k, v in given.items()}

    def has_noise_on(self, instruction: str) -> bool:
        return self.target.noise_by_gate and self._source.probe(noise.has_noise_on, instruction)

    def identity(self) -> list[object]:
        source = self._source
        probed = source.is_transformed and (not self.target.paid or self._transforms_are_deterministic)
        effect = [source.probe(noise.effect_of_transforms)] if probed else []
        return ["pennylane", self.known_as or self.default_name(), self.target.noisy, *effect]

    def former_identity(self) -> object:
        return ["pennylane", self.known_as or self._former_name, *self.identity()[2:]]

    def traits(self) -> Mapping[str, str]:
        return {} if self._source.is_local or self._source.kind is Withheld else self._traits

    def default_name(self) -> str:
        """A hash of the device's settings as they are now, and of the environment variables that its code names."""
        return DeviceSettings.fingerprint(self._source.settings, [self._source.kind])

    @cached_property
    def _former_name(self) -> str:
        """Kept, because it is first read before the device has run anything, as it was in version 0.2."""
        return former_fingerprint(self._source.settings)

    @cached_property
    def _traits(self) -> dict[str, str]:
        """Kept, because the device may renew its credentials as it runs."""
        source = self._source
        check = DeviceSettings.check_digits(source.defaults | source.settings, [source.kind])
        module = source.kind.__module__.replace("__mp_main__", "__main__")  # a script's name in its workers
        return {"module": module, "check": check if self.target.paid else ""}

    @cached_property
    def _transforms_are_deterministic(self) -> bool:
        """The effect of a random transform is left out of the identity, or every call would be paid for again."""
        return self._source.probe(noise.effect_of_transforms) == self._source.probe(noise.effect_of_transforms)

    def __reduce_ex__(self, protocol: Any) -> Any:
        options: dict[str, Any] = dict(self.options) | ({"known_as": self.known_as} if self.known_as else {})
        if hasattr(options.get("device"), "_statevector"):  # Lightning's cannot be pickled, and is made when needed
            options["device"] = copy(options["device"])
            options["device"]._statevector = None
        return partial(get_backend, self.name, **options), ()

    def _exact(self, template: Template, angles: Floats, measure: Measure) -> Iterator[Any]:
        """Exact results with one leading row per row of ``angles``, in batches that take little memory."""
        source = self._source
        width = len(getattr(source.given, "wires", None) or range(template.num_qubits))
        bits = width if source.is_pure else 2 * width
        if source.is_local:
            spare = "open the device with fewer wires, or " * (width > template.num_qubits)
            advice = f"{spare}try qkern's own {'emulator' if self.target.noisy else 'local'!r} back end"
            numerics.require_memory(_WORKING_COPIES * 16 << bits, f"simulating {width} wires on {self.name}", advice)
        varies = any(gate.slot is not None for gate in template.gates())
        for batch in numerics.batches(angles, bits):
            results = self._broadcast(template, batch if varies else batch[:1], measure)
            yield np.broadcast_to(results, (len(batch), *results.shape[1:]))

    def _broadcast(self, template: Template, rows: Floats, measure: Measure) -> Any:
        if len(rows) > 1:
            try:
                (result,) = self._source.execute(template, [rows.T], measure)
                return np.transpose(result) if isinstance(result, tuple) else np.asarray(result)
            except Exception:
                if not self._source.is_transformed:  # a noise model's code may take only one angle at a time
                    raise
        return np.asarray(self._source.execute(template, list(rows), measure))


class StateSimulator(_OnDevice, Simulator):
    """A noiseless device that returns state vectors or density matrices."""

    def states(self, template: Template, angles: Floats) -> Complexes:
        width = template.num_qubits
        # PennyLane's first wire is the highest bit. The device's further wires come last, and are all 0.
        backwards = Template(Circuit(width, [template.circuit.on(reversed(range(width)))]), template.num_slots)
        batches = map(_vectors, self._exact(backwards, angles, lambda _: [qml.state()]))
        return np.concatenate([b.reshape(len(b), 1 << width, -1)[:, :, 0] for b in batches], dtype=np.complex128)

    def expectations(self, template: Template, angles: Floats, paulis: tuple[Pauli, ...]) -> Floats:
        in_python = issubclass(self._source.kind, qml.devices.DefaultQubit | qml.devices.DefaultMixed)
        if in_python or not paulis or template.num_qubits < _EXPECTATIONS_FROM_QUBITS:
            return super().expectations(template, angles, paulis)

        def measure(wires: Sequence[Hashable]) -> list[Any]:
            words = [{wires[q]: letter for q, letter in zip(p.qubits, p.letters, strict=True)} for p in paulis]
            return [qml.expval(qml.pauli.PauliWord(word).operation()) for word in words]

        return np.concatenate(list(self._exact(template, angles, measure))).reshape(len(angles), len(paulis))


def _vectors(states: Complexes) -> Complexes:
    """State vectors as they are, and those of pure density matrices: each column is a multiple of the state."""
    if states.ndim == 2:
        return states
    columns = states[np.arange(len(states)), :, np.einsum("rii->ri", states).real.argmax(axis=1)]
    return np.asarray(columns / np.linalg.norm(columns, axis=1, keepdims=True))


class ProbabilitySampler(_OnDevice):
    """A free device whose exact probabilities are sampled here, so that a seed fixes the counts."""

    def sample(self, program: Any, angles: Floats, shots: int, seed: int) -> Counts:
        template, measured = program
        rng = np.random.default_rng(seed)
        batches = self._exact(template, angles, lambda wires: [qml.probs(wires=[wires[q] for q in measured])])
        # PennyLane's first wire is the highest bit.
        tables = (numerics.marginals(batch, tuple(reversed(range(len(measured))))) for batch in batches)
        return Counts.stack(
            [Counts.draw(_with_readout_error(table, self._source.readout_error), shots, rng) for table in tables]
        )


def _with_readout_error(table: Floats, chance: float) -> Floats:
    """Outcome probabilities after each bit is flipped with this chance."""
    for bit in range(table.shape[1].bit_length() - 1 if chance else 0):
        table = (1 - chance) * table + chance * table[:, np.arange(table.shape[1]) ^ (1 << bit)]
    return table


class ShotSampler(_OnDevice):
    """A device that takes the shots itself. Each circuit is its own tape, as few such devices broadcast."""

    def sample(self, program: Any, angles: Floats, shots: int, seed: int) -> Counts:
        template, measured = program

        def measure(wires: Sequence[Hashable]) -> list[Any]:
            return [qml.counts(wires=[wires[q] for q in measured])]

        results = self._source.execute(template, list(angles), measure, shots, None if self.target.paid else seed)
        if any(len(outcome) != len(measured) for tally in results for outcome in tally):
            raise PermanentError(f"{self.name} returned outcomes that are not of {len(measured)} bits")
        return Counts.from_dicts(results, len(measured))
