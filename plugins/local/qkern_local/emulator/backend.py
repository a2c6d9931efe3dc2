"""The emulator as a back end."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from qkern.backend import Backend, Counts, Placed, Sampler, UnknownBackendError
from qkern.backend.registry import resolve_backend
from qkern.ir import Circuit, Template
from qkern.ir.arrays import Floats
from qkern_local.emulator.evolve import evolve
from qkern_local.emulator.noise import Noise, emulated_target, generic_target
from qkern_local.emulator.program import Group, compile_groups

_CACHE_BYTES = 1 << 19
_STATE_BYTES = 1 << 28


class Emulator(Sampler):
    """Samples the circuit that ``device`` would run, under its gate, relaxation and readout errors."""

    def __init__(self, device: Backend | None, noise: Noise) -> None:
        self.device = device
        self.target = emulated_target(device.target if device else generic_target(), noise)

    def route(self, circuit: Circuit, measured: tuple[int, ...]) -> Sequence[Placed]:
        return self.device.route(circuit, measured) if self.device else ()

    def identity(self) -> object:
        return ["emulator", self._figures]

    @cached_property
    def _figures(self) -> str:
        """A hash of the target, as neither a name nor a device object's repr tells one calibration from another."""
        target = self.target
        parts = target.gates, target.edges, target.qubit_calibration.items(), target.edge_calibration.items()
        return hashlib.sha256(repr([sorted(part or ()) for part in parts]).encode()).hexdigest()

    def compile(self, template: Template, measured: tuple[int, ...]) -> list[Group]:
        return compile_groups(template, measured, self.target)

    def sample(self, program: list[Group], angles: Floats, shots: int, seed: int) -> Counts:
        rng = np.random.default_rng(seed)
        parts = [Counts.draw(probabilities(group, angles), shots, rng) for group in program]
        return Counts.side_by_side(parts, rng).marginal(
            np.argsort([b for group in program for b in group.bits]).tolist()
        )


def probabilities(group: Group, angles: Floats) -> Floats:
    """The chance of each outcome of a group's measured qubits, for each row of ``angles``."""
    size = 8 * 4**group.width
    lanes = min(len(angles), 128, max(16, _CACHE_BYTES // size), _STATE_BYTES // size)
    result = np.empty((len(angles), len(group.read)))
    half_tangents = np.tan(angles.T[group.slots] / 2)
    evolve(
        group.steps,
        np.ascontiguousarray(half_tangents),
        group.start,
        group.read,
        np.empty((4**group.width, lanes)),
        result,
    )
    table = result.T
    for bit, readout in enumerate(group.readouts):
        table = readout @ table.reshape(-1, 2, len(angles) << bit)
    return table.reshape(-1, len(angles)).T


def open_emulator(name: str, /, *, device: str | Backend | None = None, **figures: Any) -> Emulator:
    """The emulator of the back end called ``name`` or given as ``device``; ``figures`` are the fields of ``Noise``."""
    noise = Noise(**figures)
    source = resolve_backend(device or name) if device or name else None
    if source is None and noise == Noise(scale=noise.scale):
        raise UnknownBackendError(
            "name a device to emulate, such as emulator:ibm:melbourne, or state the noise, as in "
            'get_backend("emulator", two_qubit_error=0.01, readout_error=0.02)'
        )
    if source and not source.target.qubit_calibration:
        raise UnknownBackendError(f"{source.name} has no calibration to emulate")
    return Emulator(source, noise)
