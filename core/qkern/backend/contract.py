"""What every back end offers, and the two kinds that return counts: samplers and queued devices.

A back end receives templates that already use only its target's gates and edges, and finite angle matrices with one
row per circuit. It translates, runs and reports. Splitting, retrying and remembering are the runner's job.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Self

from qkern.backend.counts import Counts
from qkern.backend.fingerprint import Arguments, fingerprint, without_arguments
from qkern.backend.target import Limits, Target
from qkern.errors import BackendError, PermanentError
from qkern.ir import Circuit, Template
from qkern.ir.arrays import Floats


@dataclass(frozen=True)
class Placed:
    """A circuit on physical qubits; ``measured[b]`` is the qubit that holds bit ``b`` at the end."""

    circuit: Circuit
    measured: tuple[int, ...]


class EarlierJob(NamedTuple):
    """The ``options`` and ``traits`` of the back end that a journalled job ran on. Either is empty if it is unknown."""

    options: Mapping[str, Any]
    traits: Mapping[str, str]


class Backend:
    """What all back ends share. Subclass ``Sampler``, ``Simulator`` or ``QueuedDevice``."""

    target: Target = Target()
    name: str = ""
    """The name it was opened by; ``get_backend`` sets it."""
    options: Mapping[str, Any] = {}
    """The options it was opened with. They are pickled and journalled, so none may be a credential."""
    known_as: str = ""
    """The name that the journal knows it by in place of ``default_name()``, if its identity uses that."""
    owns_former_results: bool | None = None
    """Whether results under ``former_identity`` are this device's. With ``None``, a call that finds some raises."""
    last_unpacked_format: int = 1
    """The last journal format in which its circuits were not packed by default."""
    _reopen: Callable[[], Backend] | None = None
    _made_with: Arguments
    _neutral_types: tuple[type, ...] = ()
    """The types of the constructor's arguments that do not tell devices apart."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._made_with = Arguments(cls, args, kwargs, cls._neutral_types)
        # The arguments may be changed later. A class with its own identity seldom needs their hash, which takes time.
        if cls.identity is Backend.identity:
            self._made_with.hashed()
        return self

    @property
    def noisy(self) -> bool:
        """``target.noisy``. A remote device answers without a request, so that journalled results need no network."""
        return self.target.noisy

    def compile(self, template: Template, measured: tuple[int, ...]) -> Any:
        """Translate a template, once, into the program that ``sample`` or ``submit`` receives.

        Bit ``b`` of an outcome is the qubit ``measured[b]``, read at the end, unless a dynamic template writes its own
        classical bit ``b``. ``template.circuit.with_measurements(measured)`` lists both kinds of measurement.
        """
        return template, measured

    def limits_for(self, template: Template, measured: tuple[int, ...]) -> Limits:
        """The limits on jobs of this template. Override it where they depend on the template's size."""
        return self.target.limits

    def route(self, circuit: Circuit, measured: tuple[int, ...]) -> Sequence[Placed]:
        """Placements from the vendor's own transpiler, to compete with qkern's on two-qubit gates, then error."""
        return ()

    def expect_qubits(self, count: int) -> None:
        """Told the width of a circuit before it is compiled, for a name that stands for several devices.

        It must make no request, since the circuit's results may all be in the journal.
        """

    def identity(self) -> object:
        """JSON data that covers all that changes this back end's results. Journal keys include it.

        It is the name and the options or, for an object that was made directly, the class and a hash of its arguments.
        """
        return self._name_and_options() if self.name else self._unnamed_identity()

    def has_noise_on(self, instruction: str) -> bool:
        """Whether a user's noise model has an error on a name or label, as ``qkern.ir.marks.marked`` is given it."""
        return False

    def former_identity(self) -> object:
        """Its identity in journals of formats 1 and 2, which other devices may have shared."""
        return without_arguments(self.identity())

    def traits(self) -> Mapping[str, str]:
        """What is journalled with each job, and may or may not tell devices apart. It must hold no credential."""
        return {} if self.name else self._made_with.traits()

    def identity_for(self, earlier: Callable[[object], list[EarlierJob]]) -> object:
        """The identity under which one piece of work is kept: ``identity()``, unless that work had other ``traits``.

        ``earlier(identity)`` lists the journal's jobs of that work under an identity. With it a back end can take up
        work from a former identity, or refuse where it cannot tell whether that work ran on this device.
        """
        identity, own = self.identity(), {} if self.known_as else self.traits()
        if own and any(job.traits.get(key, own[key]) != own[key] for job in earlier(identity) for key in own):
            raise PermanentError(
                "the journal holds results of this work from a device that differs only in a credential or in the "
                "module of its class, so qkern cannot tell whether they are this device's. If they are, set "
                f"known_as = {self.default_name()!r} on the back end to reuse them. If not, set known_as to a "
                "name of your own."
            )
        return identity

    def default_name(self) -> str:
        """The name in the identity of an object that was made directly, unless the user sets ``known_as``."""
        return type(self).__qualname__

    def keeping_identity(self) -> AbstractContextManager[None]:
        """Entered while jobs run. What they change in an argument, such as a client's log, makes no other device."""
        return self._made_with.ignoring_changes()

    def _name_and_options(self) -> list[object]:
        # The default repr of an object holds its address, which says nothing about its settings.
        options = {k: fingerprint({k: v}) if " at 0x" in repr(v) else v for k, v in self.options.items()}
        options.pop("memory_limit", None)
        return [self.name or self.known_as or self.default_name(), options]

    def _unnamed_identity(self) -> object:
        return [*self._name_and_options(), *self._made_with.identity()]

    def __deepcopy__(self, memo: object) -> Backend:
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Only the name and options travel: never a session, and so never a credential.
        return super().__reduce_ex__(protocol) if self._reopen is None else (self._reopen, ())

    def __repr__(self) -> str:
        options = "".join(f", {key}={value!r}" for key, value in self.options.items())
        return f"get_backend({self.name!r}{options})" if self.name else f"{type(self).__name__}()"


class Sampler(Backend, ABC):
    """A back end that returns counts at once."""

    def _unnamed_identity(self) -> object:
        if self.target.paid:
            return super()._unnamed_identity()
        # Released journals know a free sampler by its numbers and strings, so only other arguments add a hash.
        given = self._made_with
        return [self._name_and_options(), given.scalars, *given.identity(with_arguments=given.has_objects)]

    @abstractmethod
    def sample(self, program: Any, angles: Floats, shots: int, seed: int) -> Counts:
        """Run one circuit per row of ``angles``, independently. The same ``seed`` gives the same counts."""

    def sample_regions(self, program: Any, angles: Floats, shots: int, seed: int, regions: int) -> Counts:
        """``sample(...).split(regions)``, for a packed circuit. A simulator can do this without pairing up shots."""
        return self.sample(program, angles, shots, seed).split(regions)


class JobState(StrEnum):
    """Where a job stands."""

    PENDING = "pending"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class JobStatus:
    """The answer to a poll."""

    state: JobState
    counts: Counts | None = None
    """What came back, also from a failed or cancelled job. A circuit with no result has no shots."""
    message: str = ""
    retry: bool = False
    """Whether the missing part of a failed job is worth submitting again."""
    split: bool = False
    """Whether it failed for its size, so that smaller jobs may succeed."""
    seconds: float | None = None
    """The device time that was billed, where the service reports it."""
    bill_pending: bool = False
    """Whether the service has yet to report that time. ``QueuedDevice.billed_seconds`` is then asked for it later."""
    queue_position: int | None = None
    """For a pending job, where the service reports it. Its ``message`` may say ``queued`` or ``running``."""


class QueuedDevice(Backend, ABC):
    """A remote device. Each method makes its request once and lets errors through to ``classify``."""

    poll_seconds: float = 5.0
    """The longest pause between polls. Retries back off on the same scale."""
    ignores_repeated_keys: bool = False
    """Whether submitting a key again returns the first job. Such a device need not be able to ``find`` one."""
    last_unpacked_format = 0
    _neutral_types = (Target,)  # a target describes a machine and cannot choose one, and results outlive a calibration

    @abstractmethod
    def submit(self, program: Any, angles: Floats, shots: int, key: str) -> str:
        """Queue one job, marked with ``key`` (32 hex digits), and return a handle that any process can poll."""

    @abstractmethod
    def find(self, key: str) -> str | None:
        """The handle of the job marked with ``key``. ``None`` means there is none, unless ``ignores_repeated_keys``."""

    @abstractmethod
    def poll(self, handle: str) -> JobStatus:
        """The state of a job, without waiting."""

    @abstractmethod
    def cancel(self, handle: str) -> None:
        """Ask for a job to be cancelled; one that has ended is left as it is."""

    def select(self, shots: int, earlier: str | None) -> None:
        """Called before ``target`` is first read for a call that has about ``shots`` to run.

        A name that stands for several devices picks one here. ``earlier`` is the handle of the newest job of the same
        experiment, whose device it must keep.
        """

    def allow_seconds(self, job: float, run: float) -> None:
        """Called before ``submit`` with the most device time that the job, and all that is left to submit, may take."""

    def billed_seconds(self, handle: str) -> float | None:
        """The device time of a job that ended with ``bill_pending``, or ``None`` while it is still pending."""
        return None

    def classify(self, error: Exception) -> BackendError:
        """An SDK's error as a ``TransientError`` or a ``PermanentError`` whose message holds no credential."""
        return PermanentError(f"{self.name} raised {type(error).__name__}")

    def finish(self) -> None:
        """Called when a run has no more jobs to submit, to close a batch or session."""
