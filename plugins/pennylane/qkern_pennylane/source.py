"""A PennyLane device, named or given, and the running of templates on it."""

import inspect
from abc import ABC
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pennylane as qml
from pennylane.devices import device_constructor

from qkern.backend import BackendError, PermanentError, UnknownBackendError
from qkern.ir import Circuit, Template
from qkern.ir.arrays import Floats
from qkern_pennylane.identity import DeviceSettings
from qkern_pennylane.noise import check_readout_noise, transform_chain, written_operations

MAX_MIXED_QUBITS = 14
_LOCAL_PACKAGES = ("pennylane.devices.", "pennylane_lightning.")
_Result = TypeVar("_Result")

Measure = Callable[[Sequence[Hashable]], list[Any]]
"""Gives the measurements of a circuit on these wires."""


@dataclass(frozen=True)
class Withheld:
    """Stands in for an option that may hold a credential."""

    def __repr__(self) -> str:
        return "<withheld>"


class DeviceSource:
    """Gives the device to run on. A named one is made only when a circuit runs, so planning contacts nothing."""

    def __init__(self, name: str, given: Any, options: dict[str, Any]) -> None:
        self._name, self.given, self._options = name, given, options
        self._made: dict[tuple[int, str], Any] = {}
        self.kind = _named_class(name, options) if given is None else _class_of(given, bool(name or options))
        if limitation := _limitation(self.kind):
            raise ValueError(f"{name or self.kind.__name__} {limitation}; use a device such as default.qubit")
        self.defaults = {key: each.default for key, each in inspect.signature(self.kind).parameters.items() if name}
        """The arguments that a named device takes, with their defaults."""
        self.settings = {"name": name, "device": given, **_configured(name), **options}
        wires = options.get("wires", getattr(given, "wires", None))
        self.wires: Sequence[Hashable] | None = range(wires) if isinstance(wires, int) else wires and list(wires)
        self.is_local = all(k is ABC or k.__module__.startswith(_LOCAL_PACKAGES) for k in self.kind.__mro__[:-1])
        """Whether it is one of PennyLane's own simulators. A subclass of one may do anything."""
        self.is_transformed = bool(transform_chain(given))
        """Whether it changes circuits before it runs them, as the result of ``pennylane.add_noise`` does."""
        if self.is_transformed:
            self.probe(check_readout_noise)
        # default.mixed fails on its own readout_prob, so the sampler adds that error.
        self.readout_error = float(self._device(1).readout_err or 0) if self.is_local and not self.is_pure else 0.0
        if self.readout_error and self.is_transformed:
            self.given = copy(given)
            self.given.readout_err = None
        elif self.readout_error:  # with no other noise the state is pure, and default.qubit is quicker
            self.given, self.kind = qml.device("default.qubit"), qml.devices.DefaultQubit

    @property
    def is_pure(self) -> bool:
        """Whether it is known to hold state vectors, where any other may hold density matrices."""
        return self.is_local and not issubclass(self.kind, qml.devices.DefaultMixed)

    def probe(self, question: Callable[..., _Result], *arguments: Any) -> _Result:
        """Ask about the transforms of the device on its wires, in such a way that it stays the same device."""
        with DeviceSettings.keeping_fingerprint(self.settings, [self.kind]), qml.QueuingManager.stop_recording():
            return question(self.given, self.wires or range(MAX_MIXED_QUBITS), *arguments)

    def measures_exactly(self, measure: Measure) -> bool:
        """Whether a free device makes this measurement without shots."""
        try:
            return self.is_local or bool(self.execute(Template(Circuit(1).add("x", 0), 0), [np.empty(0)], measure))
        except BackendError:  # any other fault than its refusal returns on the first run
            return False

    def execute(
        self, template: Template, columns: Sequence[Floats], measure: Measure, shots: int = 0, seed: int | None = None
    ) -> Any:
        """One result per item of ``columns``: a row of angles, or a transposed matrix to broadcast over.

        Of a plugin's error only the type is reported, as its text may quote a request.
        """
        wires = (self.wires or range(template.num_qubits))[: template.num_qubits]
        changes_itself = self.given is not None and (self.is_transformed or not self.is_local)
        unchanged = DeviceSettings.keeping_fingerprint(self.settings, [self.kind]) if changes_itself else nullcontext()
        try:
            with unchanged, qml.QueuingManager.stop_recording():
                measurements = measure(wires)
                # PennyLane drops a wire with no operation. A noise model would act on these identities, so with one
                # they are left out if the measurement lists the wires.
                named = [qml.Identity(wire) for wire in wires if not self.is_transformed or not measurements[0].wires]
                circuits = ([*named, *written_operations(template.gates(), angles, wires)] for angles in columns)
                tapes = [qml.tape.QuantumScript(each, measurements, shots=shots or None) for each in circuits]
                return qml.execute(tapes, self._device(len(wires), seed), diff_method=None, cache=False)
        except Exception as error:
            if self.is_local or isinstance(error, BackendError):
                raise
            fault = type(error).__name__
        raise PermanentError(  # out here, so that the device's error is not chained to it
            f"{self._name or self.kind.__name__} raised {fault}. Its message is withheld, as it may hold a credential; "
            "run a circuit on the device in PennyLane itself to read it."
        )

    def _device(self, width: int, seed: int | None = None) -> Any:
        """The device, with at least ``width`` wires. With a ``seed``, a fresh one where it takes a seed."""
        if any(isinstance(value, Withheld) for value in (self.given, *self._options.values())):
            raise PermanentError(
                "this is a copy of a PennyLane back end whose settings were not copied, as they may hold a credential. "
                "Open it again with get_backend(), and use it in one process (n_jobs=1)."
            )
        if self.given is not None:
            return self.given
        options = {"wires": width, **self._options} if "wires" in self.defaults else self._options
        if self.is_local and self.wires:  # a simulator would hold its other wires too
            options = {**options, "wires": self.wires[:width]}
        if seed is not None and "seed" in self.defaults:
            return qml.device(self._name, **{**options, "seed": seed % 2**31})
        # A plugin may read the environment as it is made.
        key = width, "" if self.is_local else DeviceSettings.fingerprint(self.settings, [self.kind])
        if key not in self._made:
            self._made[key] = qml.device(self._name, **options)
        return self._made[key]


def _named_class(name: str, options: dict[str, Any]) -> Any:
    if name not in device_constructor.plugin_devices:
        device_constructor.refresh_devices()
    if name not in (installed := device_constructor.plugin_devices):
        known = ", ".join(sorted(installed))
        raise UnknownBackendError(f"PennyLane has no device {name!r}; the installed ones are {known}")
    if "shots" in options:
        raise ValueError("give shots to the kernel, not to the device")
    kind = installed[name].load()
    try:
        inspect.signature(kind).bind_partial(**options)
    except TypeError as error:
        raise TypeError(f"{name} {error}") from None
    return kind


def _class_of(device: Any, has_settings: bool) -> Any:
    if has_settings:
        raise ValueError('a device object is opened as get_backend("pennylane", device=...), with no more settings')
    if not isinstance(device, qml.devices.Device | Withheld):
        raise TypeError(f"device must be the result of pennylane.device(), not a {type(device).__name__}")
    return type(getattr(device, "target_device", device))


def _configured(name: str) -> dict[str, Any]:
    """The settings that ``pennylane.device`` takes from its configuration file, but for shots, which qkern sets."""
    sections = ("main", name.partition(".")[0] + ".global", name) if name else ()
    return {key: value for section in sections for key, value in qml.default_config[section].items() if key != "shots"}


def _limitation(kind: Any) -> str:
    """Why a class of device cannot run a circuit of qubit rotations, if it cannot."""
    legacy = isinstance(kind, type) and issubclass(kind, qml.devices.LegacyDevice)
    other_model = legacy and kind.capabilities().get("model") not in (None, "qubit")
    if other_model or kind.__name__ == "NullQubit" or "Qutrit" in kind.__name__:
        return "does not simulate qubits"
    return "runs only Clifford gates" if "Clifford" in kind.__name__ else ""
