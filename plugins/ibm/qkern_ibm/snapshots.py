"""The calibration snapshots that qiskit-ibm-runtime ships."""

import difflib
import json
from dataclasses import replace
from functools import cached_property
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np

from qkern.backend import Backend, Counts, Sampler, TooLargeError, UnknownBackendError, get_backend
from qkern.ir import Circuit, Feature, Template, gate
from qkern.ir.arrays import Floats
from qkern_ibm.calibration import IBMCalibration, IBMDevice
from qkern_qiskit.device_gates import Column, device_gates

_OLDER_NAMES = {"rz": "u1", "sx": "u2", "x": "u3"}
"""The names under which the oldest devices have these gates."""


class Snapshot(IBMDevice, Sampler):
    """The noise that Aer's ``NoiseModel.from_backend`` derives from a calibration, simulated by the emulator.

    Each gate that the device would play has its own figures, and an idle qubit decays only during a delay.
    """

    def __init__(self, calibration: IBMCalibration) -> None:
        self.calibration = calibration
        self.target = calibration.target(snapshot=True)
        renamed = {name: calibration.gates[old] for name, old in _OLDER_NAMES.items() if old in calibration.gates}
        self._renamed = replace(calibration, gates={**renamed, **calibration.gates})

    def compile(self, template: Template, measured: tuple[int, ...]) -> tuple[Any, list[Column]]:
        """The emulator's program for the device's own gates, and how each of its angles follows from the template's."""
        self._checked_width(template, measured)
        slots: dict[Column, Feature] = {}
        gates, condition = [], None
        for name, qubits, angles in device_gates(template, self._renamed):
            value: Any = angles[0] if angles else None
            value = slots.setdefault(value, Feature(len(slots))) if callable(value) else value
            if name == "if":
                condition = value
            else:
                gates.append(
                    gate(name, *qubits, condition=condition, **{"bit" if name == "measure" else "angle": value})
                )
        played = Template(Circuit(template.num_qubits, gates), len(slots))
        return self._emulator.compile(played, measured), list(slots)

    def sample(self, program: Any, angles: Floats, shots: int, seed: int) -> Counts:
        return self.sample_regions(program, angles, shots, seed, 1)

    def sample_regions(self, program: Any, angles: Floats, shots: int, seed: int, regions: int) -> Counts:
        emulated, columns = program
        played = np.array([column(angles.T) for column in columns]).reshape(len(columns), len(angles)).T
        try:
            return self._emulator.sample_regions(emulated, played, shots, seed, regions)
        except TooLargeError as error:
            raise TooLargeError(
                f"{error}. A snapshot is simulated exactly, and has none of the emulator's options; for those, put "
                "'emulator:' before its name, as in 'emulator:ibm:fake_fez'"
            ) from None

    def identity(self) -> object:
        # The SDK refreshes its snapshots between releases, so the name is not enough.
        return ["ibm snapshot", self.calibration.digest]

    @cached_property
    def _emulator(self) -> Sampler:
        gates, device = self._renamed.gates, Backend()
        unitary = gates.keys() - {"measure", "reset"}
        figures = {(name, qubits): own for name in unitary for qubits, own in gates[name].items()}
        device.target = replace(self.target, gate_calibration=figures, feedforward_time=0.0)
        emulator = get_backend("emulator", device=device, idle_decay=False, pauli_approximation=False)
        assert isinstance(emulator, Sampler)
        return emulator


def snapshot_folders() -> dict[str, Path]:
    """Where the JSON documents of each snapshot are. Reading them directly saves importing the SDK."""
    root = Path(str(distribution("qiskit-ibm-runtime").locate_file("qiskit_ibm_runtime/fake_provider/backends")))
    return {file.parent.name: file.parent for file in sorted(root.glob("*/props_*.json"))}


def snapshot_documents(device: str) -> tuple[Any, Any]:
    """The configuration and the properties of the snapshot ``essex``, ``fake_essex`` or ``FakeEssexV2``."""
    folders = snapshot_folders()
    name = device.lower().removeprefix("fake").lstrip("_").removesuffix("v2")
    if name not in folders:
        close = difflib.get_close_matches(name, ["aer", "least_busy", *folders])
        raise UnknownBackendError(
            f"unknown IBM back end {device!r}; "
            + (f"did you mean {' or '.join(close)}?" if close else f"the snapshots are {', '.join(folders)}.")
            + " Real devices have names such as ibm:ibm_fez."
        )
    configuration, properties = (folders[name] / f"{kind}_{name}.json" for kind in ("conf", "props"))
    return json.loads(configuration.read_bytes()), json.loads(properties.read_bytes())


def open_snapshot(device: str, /, *, use_fractional_gates: bool | None = None, **options: Any) -> Snapshot:
    documents = snapshot_documents(device)
    if options:
        raise TypeError(f"{min(options)} is not an option of a snapshot; Aer's options go to 'ibm:aer'")
    return Snapshot(
        IBMCalibration.from_documents(*documents, symmetric_readout=True, use_fractional_gates=use_fractional_gates)
    )
