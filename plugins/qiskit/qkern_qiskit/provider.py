"""Any provider's ``BackendV2`` as a qkern back end."""

from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from qiskit.providers import BackendV2
from qiskit.providers import JobStatus as QiskitStatus
from qiskit.providers.fake_provider import GenericBackendV2

from qkern.backend import (
    Backend,
    BackendError,
    Counts,
    JobState,
    JobStatus,
    Limits,
    PermanentError,
    QueuedDevice,
    Sampler,
    TransientError,
    get_backend,
)
from qkern.ir import Template
from qkern.ir.arrays import Floats
from qkern.validation import whole_number
from qkern_qiskit.calibrated import Calibrated
from qkern_qiskit.calibration import Calibration
from qkern_qiskit.device_gates import gates_in_range
from qkern_qiskit.gate_sets import GateSet
from qkern_qiskit.identity import BackendReader, is_qiskits_own, settings_hashes
from qkern_qiskit.native import SEED_STRIDE, seeds

_MOST_SHOTS = 10_000_000
_IBM_PACKAGES = {"qiskit_aer", "qiskit_ibm_runtime"}
_UNCONFIRMED = "unconfirmed"
"""The handle of a job whose submission got no answer."""


def open_backend(device: str, /, backend: Any = None, **options: Any) -> Backend:
    """The back end for a ``BackendV2``. Aer and IBM's own objects go to IBM's plugin, which knows their noise."""
    if not isinstance(backend, BackendV2):
        raise TypeError(
            "give the BackendV2 object itself, as backend= or to get_backend('qiskit', backend=...). Saved "
            "models, pickles and journals do not keep it, as it may hold a credential"
        )
    if _IBM_PACKAGES & {kind.__module__.partition(".")[0] for kind in type(backend).__mro__}:
        return get_backend("ibm", backend=backend, **options)
    return open_provider(backend, **options)


def open_provider(backend: Any, *, paid: bool | None = None, shots_per_circuit: int | None = None) -> Backend:
    """A queued device if jobs can be fetched by their ids, else a sampler. It is paid unless Qiskit simulates it."""
    paid = not is_qiskits_own(backend) if paid is None else paid
    kind = ProviderQueue if paid and hasattr(backend, "retrieve_job") else ProviderSampler
    return kind(backend, paid, whole_number("shots_per_circuit", shots_per_circuit or _most_shots(backend)))


class Provider(Calibrated):
    """What both kinds share: the target, the circuits that are sent, and the identity."""

    def __init__(self, backend: Any, paid: bool, shots_per_circuit: int) -> None:
        self.backend, self.calibration = backend, Calibration.from_qiskit(backend.target)
        self._gate_set = GateSet(backend, self.calibration)
        limits = Limits(backend.max_circuits or Limits.circuits_per_job, shots_per_circuit, shots_per_job=_MOST_SHOTS)
        target = self.calibration.target()
        # Many providers state no errors, which does not mean that there are none.
        noisy = target.noisy or not is_qiskits_own(backend)
        gates = (target.gates or frozenset()) | self._gate_set.dynamic_operations
        self.target = replace(target, gates=gates, limits=limits, paid=paid, noisy=noisy)

    def compile(self, template: Template, measured: tuple[int, ...]) -> Any:
        """A function from a row of angles to its circuit."""
        width, gates = self._checked_width(template, measured), list(gates_in_range(template, self.calibration))
        program = partial(self._gate_set.circuit, gates, num_qubits=width, measured=measured)
        self._gate_set.check(program(np.ones(template.num_slots)))
        return program

    def identity(self) -> object:
        return self._identity_with(settings_hashes(self.backend)[0])

    def former_identity(self) -> object:
        return self._identity_with(settings_hashes(self.backend)[1])

    def keeping_identity(self) -> AbstractContextManager[None]:
        return BackendReader.keeping_fingerprint({"backend": self.backend})

    def classify(self, error: Exception) -> BackendError:
        """Only the type of a provider's error is passed on, as its text may quote a credential."""
        is_network = any(isinstance(cause, OSError) for cause in (error, error.__cause__, error.__context__))
        return (TransientError if is_network else PermanentError)(
            f"{self.backend.name} raised {type(error).__name__}. Its message is withheld, as it may hold a "
            "credential; run a circuit on the back end in Qiskit itself to read it"
        )

    def __reduce_ex__(self, protocol: Any) -> Any:
        # A paid back end may hold a credential, so only its name travels.
        return (str, (f"qiskit:{self.backend.name}",)) if self.target.paid else super().__reduce_ex__(protocol)

    def _identity_with(self, settings: list[str]) -> object:
        name, calibration = self.backend.name, self.calibration.digest
        unnamed = [type(self.backend).__qualname__, calibration] if name is None else []
        # Paid results outlive a recalibration.
        return ["ibm object", name, None if self.target.paid else calibration, *settings, *unnamed]


class ProviderSampler(Provider, Sampler):
    """A back end whose jobs are waited for, one at a time."""

    def sample(self, program: Any, angles: Floats, shots: int, seed: int) -> Counts:
        circuits = list(map(program, angles))
        try:
            return self._run(circuits, shots, seed)
        except Exception as error:
            if not self.target.paid:
                raise
            fault = self.classify(error)
        raise fault  # out here, so that the provider's error is not chained to it

    def _run(self, circuits: Sequence[Any], shots: int, seed: int) -> Counts:
        seeded = "seed_simulator" in dict(self.backend.options)
        # A simulator may replay one seed's samples for every circuit of a job. Aer spaces their seeds apart.
        together = not seeded or (isinstance(self.backend, GenericBackendV2) and shots < SEED_STRIDE)
        jobs, parts = [circuits] if together else [[circuit] for circuit in circuits], []
        for job, own in zip(jobs, seeds(seed, len(jobs)), strict=True):
            result = self.backend.run(job, shots=shots, **{"seed_simulator": own % 2**31} if seeded else {}).result()
            parts.append(_counts(result, circuits[0].cregs[0].size))
        return Counts.stack(parts)


class ProviderQueue(Provider, QueuedDevice):
    """A back end with ``retrieve_job``. A handle is the provider's job id, ``#``, and the number of measured bits."""

    last_unpacked_format = 2

    def __init__(self, backend: Any, paid: bool, shots_per_circuit: int) -> None:
        super().__init__(backend, paid, shots_per_circuit)
        self._jobs: dict[str, Any] = {}

    def submit(self, program: Any, angles: Floats, shots: int, key: str) -> str:
        circuits = list(map(program, angles))
        job = self.backend.run(circuits, shots=shots)
        self._jobs[handle := f"{job.job_id()}#{circuits[0].cregs[0].size}"] = job
        return handle

    def find(self, key: str) -> str:
        """``BackendV2`` cannot search for a job, so one that may have arrived is counted as spent and not resent."""
        return _UNCONFIRMED

    def poll(self, handle: str) -> JobStatus:
        if handle == _UNCONFIRMED:
            advice = "so the provider may have it. Cancel it there if so; the same call then sends it again"
            return JobStatus(JobState.FAILED, message=f"its submission got no answer, {advice}")
        status = (job := self._job(handle)).status()
        counts = _counts(job.result(), int(handle.rpartition("#")[2])) if status is QiskitStatus.DONE else None
        ends = {"DONE": JobState.DONE, "ERROR": JobState.FAILED, "CANCELLED": JobState.CANCELLED}
        if status.name not in ends:
            return JobStatus(JobState.PENDING)
        del self._jobs[handle]
        return JobStatus(ends[status.name], counts, "" if counts else f"the provider reports {status.name}")

    def cancel(self, handle: str) -> None:
        if handle != _UNCONFIRMED and not (job := self._job(handle)).in_final_state():
            job.cancel()

    def _job(self, handle: str) -> Any:
        if handle not in self._jobs:
            self._jobs[handle] = self.backend.retrieve_job(handle.rpartition("#")[0])
        return self._jobs[handle]


def _most_shots(backend: Any) -> Any:
    """``BackendV2`` has no field for this limit. These are the places where providers state it."""
    allowed = getattr(backend.options, "validator", {}).get("shots")
    stated = getattr(backend, "max_shots", None) or getattr(backend, "MAX_SHOTS", None)
    return stated or (min(allowed[1], _MOST_SHOTS) if isinstance(allowed, tuple) else _MOST_SHOTS)


def _counts(result: Any, num_bits: int) -> Counts:
    """The first bits of each outcome. Qiskit writes bit 0 last, and may leave out leading zeros."""
    rows = [Counter[str]() for _ in result.results]
    for index, row in enumerate(rows):
        for outcome, tally in result.get_counts(index).items():
            row[outcome.replace(" ", "").zfill(num_bits)[::-1][:num_bits]] += tally
    return Counts.from_dicts(rows, num_bits)
