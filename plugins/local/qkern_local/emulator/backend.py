"""The emulator as a back end."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from qkern.backend import Backend, Counts, Placed, Sampler, Target, TooLargeError, UnknownBackendError
from qkern.backend.registry import resolve_backend
from qkern.ir import Circuit, Template
from qkern.ir.arrays import Floats
from qkern.ir.gates import NOT_GATES
from qkern_local.emulator.groups import deferred_groups, split_groups
from qkern_local.emulator.model import noisy_operations
from qkern_local.emulator.noise import Noise, emulated_target, generic_target
from qkern_local.emulator.sampling import GroupSampler

_DRIFT_STEPS = 4
"""Drift moves the noise in steps, this many on either side of the calibration."""
_SECONDS_PER_SHOT = 250e-6
"""How far each shot advances the drift, on a device that states no time for a shot."""
_HASHED_GENERIC_QUBITS = 32
"""The generic device is uniform, so journals know it by this many of its qubits, however many it has."""
_UNCALIBRATED = ("over_rotation", "detuning", "crosstalk", "drift")

_Program = Callable[[Noise], GroupSampler]
"""A circuit's sampler under some noise, which drift changes during a job."""


class Emulator(Sampler):
    """Samples the circuit that ``device`` would run, under its calibration and ``noise``."""

    def __init__(self, device: Backend | None, noise: Noise) -> None:
        self.device, self.noise = device, noise
        self._source = replace(device.target, snapshot=True) if device else generic_target()
        self.target = emulated_target(self._source, noise)

    def route(self, circuit: Circuit, measured: tuple[int, ...]) -> Sequence[Placed]:
        return self.device.route(circuit, measured) if self.device else ()

    def identity(self) -> object:
        return self._identity

    @cached_property
    def _identity(self) -> list[object]:
        """A hash of the calibration, which a device's name does not fix, then the other options that have an effect."""
        noise = self.noise
        target = self.target if self.device else emulated_target(generic_target(_HASHED_GENERIC_QUBITS), noise)
        stated = {name: getattr(noise, name) for name in _UNCALIBRATED}
        effects: dict[str, object] = {name: float(value) for name, value in stated.items() if value}
        if effects:
            effects["scale"] = float(noise.scale)
        if noise.drift:
            effects["drift_period"] = float(noise.drift_period) / (target.seconds_per_shot or _SECONDS_PER_SHOT)
        if noise.idle_decay and any(qubit.t1 or qubit.t2 for qubit in target.qubit_calibration.values()):
            effects["idle_decay"] = True
        if noise.pauli_approximation is not None:
            effects["pauli_approximation"] = bool(noise.pauli_approximation)
        return ["emulator", _calibration_hash(target), *([effects] if effects else [])]

    def compile(self, template: Template, measured: tuple[int, ...]) -> _Program:
        return cache(partial(self._sampler, template, measured))

    def _sampler(self, template: Template, measured: tuple[int, ...], noise: Noise) -> GroupSampler:
        target = emulated_target(self._source, noise) if noise.drift else self.target
        operations = noisy_operations(template.circuit, target, noise)
        if template.circuit.is_dynamic:
            return GroupSampler(deferred_groups(operations, template.circuit, measured, target), noise)
        return GroupSampler(split_groups(operations, measured, target), noise)

    def sample(self, program: _Program, angles: Floats, shots: int, seed: int) -> Counts:
        return self.sample_regions(program, angles, shots, seed, 1)

    def sample_regions(self, program: _Program, angles: Floats, shots: int, seed: int, regions: int) -> Counts:
        try:
            return self._drifting_counts(program, angles, shots, np.random.default_rng(seed), regions)
        except TooLargeError as error:
            twirled = replace(self.noise, pauli_approximation=True)
            if program(self.noise).can_run(angles) or not program(twirled).can_run(angles):
                raise
            raise TooLargeError(f"{error}, or use the emulator's option pauli_approximation=True") from None

    def _drifting_counts(
        self, program: _Program, angles: Floats, shots: int, rng: np.random.Generator, regions: int
    ) -> Counts:
        noise = self.noise
        if not noise.drift:
            return program(noise).sample(angles, shots, rng, regions)
        # A job starts at a random time, as if it had waited in a queue, and runs its circuits in order.
        seconds = (np.arange(len(angles)) + 0.5) * shots * (self.target.seconds_per_shot or _SECONDS_PER_SHOT)
        steps = np.rint(_DRIFT_STEPS * np.sin(2 * np.pi * (rng.random() + seconds / noise.drift_period)))
        parts = []
        for step in np.unique(steps).tolist():
            drifted = replace(noise, scale=noise.scale * (1 + noise.drift * step / _DRIFT_STEPS))
            parts.append(program(drifted).sample(angles[steps == step], shots, rng, regions))
        return Counts.stack(parts).regroup(np.argsort(steps.repeat(regions), kind="stable"), len(angles) * regions)


def _calibration_hash(target: Target) -> str:
    gates = (target.gates or frozenset()) - NOT_GATES
    parts = gates, target.edges, target.qubit_calibration.items(), target.edge_calibration.items()
    listed: list[object] = [sorted(part or ()) for part in parts]
    listed += sorted(entry for entry in target.gate_calibration.items() if entry[0][0] not in NOT_GATES)
    return hashlib.sha256(repr(listed).encode()).hexdigest()


def open_emulator(name: str, /, *, device: str | Backend | None = None, **figures: Any) -> Emulator:
    """The emulator of the back end called ``name`` or given as ``device``; ``figures`` are the fields of ``Noise``."""
    noise = Noise(**figures)
    source = resolve_backend(device or name) if device or name else None
    if source is None and noise == Noise(scale=noise.scale):
        raise UnknownBackendError(
            "name a device to emulate, such as emulator:ibm:melbourne, or state the noise, as in "
            'get_backend("emulator", two_qubit_error=0.01, readout_error=0.02)'
        )
    if source and (source.target.noise_by_gate or source.target.written_gates):
        raise UnknownBackendError(
            f"{source.name} has a noise model, which the emulator cannot read; run on it directly"
        )
    if source and not source.target.qubit_calibration:
        raise UnknownBackendError(f"{source.name} has no calibration to emulate")
    return Emulator(source, noise)
