"""From a circuit and its rows to acquisitions: compilation, then the variants that mitigation adds."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np

from qkern.backend import Backend, Limits, Placed, Target
from qkern.ir import Circuit, Template, lower
from qkern.ir.arrays import Floats, Ints
from qkern.mitigation.methods import Method, NoiseScale, method_named, worthwhile
from qkern.mitigation.references import Reader
from qkern.primitives.acquisition import Acquisition
from qkern.runtime import Executor, Layout, Plan, Request, Runner
from qkern.runtime.journal import Job
from qkern.runtime.layout import job_limits
from qkern.runtime.pairs import Pairs
from qkern.runtime.request import Circuits, Subject, Variant, mean_shots

if TYPE_CHECKING:
    from qkern.compile import Packing

Preserve = bool | Literal["unitary"]

_REUSABLE: dict[bool | str, tuple[Variant, ...]] = {
    "auto": ("twirled", "plain by default"),
    True: ("twirled", "twirled on request"),
    False: ("plain", "plain by default"),
}
"""For each value of ``twirl=``, the earlier counts that answer a call."""
_FEWEST_TWIRLS, _MOST_TWIRLS = 16, 64
_FEWEST_USEFUL_TWIRLS = 4
"""Fewer do not read each bit both ways equally often, and so add more error than they remove."""
_FEWEST_SHOTS_PER_TWIRL = 8
_MOST_SIMULATED_TWIRLS = 1 << 17
"""A simulator's time goes by circuits, so there ``twirl="auto"`` gives a very large call fewer twirls for each item."""
_FEE_SHARE = 0.25
"""How much the fees for further circuits or jobs may add to a bill under ``twirl="auto"``."""

_Reader = TypeVar("_Reader", bound=Reader)
_ReaderOrNone = TypeVar("_ReaderOrNone", bound=Reader | None)


@dataclass(frozen=True)
class PlainCircuit:
    """A circuit to compile. ``preserve`` is as for ``compile_circuit``."""

    circuit: Circuit
    measured: tuple[int, ...]
    num_inputs: int
    preserve: Preserve = False

    def subject(self, packing: Packing) -> Subject:
        flags = ("optimize",) if self.preserve == "unitary" else ()
        return Subject(("circuit", *_content(self.circuit), self.measured), packing, flags)

    def compile(self, backend: Backend, packing: Packing, qubits: frozenset[int] | None) -> tuple[Placed, ...]:
        from qkern.compile import compile_circuit

        return compile_circuit(self.circuit, self.measured, backend, packing, qubits=qubits, preserve=self.preserve)


@dataclass(frozen=True)
class OverlapCircuit:
    """``U(x)`` then the inverse of ``U(y)``. Its inputs are the angles of ``x``, then those of ``y``."""

    template: Template
    keep_outcomes: bool

    @property
    def circuit(self) -> Circuit:
        """``U(x)``."""
        return self.template.circuit

    @property
    def num_inputs(self) -> int:
        return 2 * self.template.num_slots

    def subject(self, packing: Packing) -> Subject:
        return Subject(("overlap", self.template.digest), packing, (self.keep_outcomes,))

    def compile(self, backend: Backend, packing: Packing, qubits: frozenset[int] | None) -> tuple[Placed, ...]:
        from qkern.compile import compile_overlap

        return compile_overlap(self.template, backend, packing, keep_outcomes=self.keep_outcomes, qubits=qubits)


Logical = PlainCircuit | OverlapCircuit


class Sender:
    """Makes the acquisitions that measure one logical circuit under an executor's options."""

    def __init__(self, executor: Executor, logical: Logical, twirl_by_default: bool = True) -> None:
        self.executor, self.logical, self._twirl_by_default = executor, logical, twirl_by_default
        executor.backend.expect_qubits(logical.circuit.num_qubits)
        method = method_named(executor.options.mitigation)
        self.method: Method = method if executor.backend.noisy else method_named(None)

    @property
    def mitigates(self) -> bool:
        return self.executor.options.mitigation is not None and self.executor.backend.noisy

    def subject(self, rewrite: str = "") -> Subject:
        """What the journal knows the circuit by, or a ``rewrite`` of it."""
        options = self.executor.options
        is_confined = options.qubits is not None or options.exclude_qubits
        qubits = (options.qubits, options.exclude_qubits) if is_confined else ()
        return self.logical.subject(self.executor.packing)._replace(qubits=qubits, rewrite=rewrite)

    def layout(self, num_items: int, scale: NoiseScale | None = None, *, with_spare: bool = True) -> Layout:
        """The circuit as compiled, before any twirling, on no more of the best regions than there are items.

        ``with_spare`` gives a single item a second region, to move to if references show that the first is dead.
        """
        executor, target = self.executor, self.executor.backend.target
        regions = max(num_items, 2 if with_spare and target.noisy else 1)
        packing = executor.packing if regions > 1 else "one"
        return _compiled(self.logical, executor.backend, target, packing, executor.allowed_qubits())(regions, scale)

    def acquisitions(
        self, rows: Floats, shots: int | Ints, make_reader: Callable[[bool], _Reader], pairs: Pairs | Ints | None = None
    ) -> list[Acquisition[_Reader]]:
        """Everything that a call sends: the compiled circuit, and then each noise scale that mitigation adds."""

        def reader(scale: int) -> _Reader:
            made = make_reader(self.mitigates)
            made.simulates, made.scale = made.simulates and self.method.simulates, scale
            return made

        alone = self.acquisition(rows, shots, reader(0), pairs)
        scales, scaled_shots = (self.method.scales, shots) if self.method.always_scales else self._scales_for(alone)
        if not scales:
            return [alone]
        found = [self.acquisition(rows, shots, reader(1), pairs)]
        if self.method.always_scales:
            runs = (self.executor.journal().run(name) for name in {job.run for job in self._jobs(scales[0].name)})
            found[0].reader.needs_eigenstates = all(run.calibrating for run in runs if run and len(run.references))
        for scale in scales:
            own = scaled_shots if scale.share == 1 else _share_of(scaled_shots, scale.share)
            found.append(self.acquisition(rows, own, reader(scale.factor), pairs, scale))
        return found

    def acquisition(
        self,
        rows: Floats,
        shots: int | Ints,
        reader: _ReaderOrNone,
        pairs: Pairs | Ints | None = None,
        scale: NoiseScale | None = None,
    ) -> Acquisition[_ReaderOrNone]:
        """The counts of the ``rows`` or of their ``pairs``, for the compiled circuit or at a higher noise ``scale``."""
        twirl, subject = self.executor.options.twirl, self.subject(scale.name if scale else "")
        variants = _REUSABLE[twirl] + (("plain",) if twirl == "auto" and not self._twirl_by_default else ())
        known_items = reader.substitutes() if isinstance(reader, Reader) and reader.is_wanted else None
        request = Request(subject, rows, shots, pairs, variants, known_items)
        return Acquisition(self.executor, request, partial(self._circuits, request, scale, reader), reader)

    def runner(
        self, rows: Floats, shots: int | Ints, pairs: Pairs | Ints | None = None, scale: NoiseScale | None = None
    ) -> Runner:
        """What the journal holds of the ``rows`` or of their ``pairs``, read with nothing compiled or written."""
        return Runner(self.executor, self.acquisition(rows, shots, None, pairs, scale).request, planning=True)

    def plan(self, acquisitions: Sequence[Acquisition[Any]]) -> Plan:
        """The plan of the acquisitions, in which all but the first count as mitigation."""
        first, *added = (each.plan() for each in acquisitions)
        for plan in added:
            costs = {name: getattr(plan, name) for name in ("circuits", "shots", "jobs", "price", "qpu_seconds")}
            first += Plan(mitigation_shots=plan.shots, **costs)
        factors = ", ".join(map(str, sorted({each.reader.scale for each in acquisitions})))
        method = f"references and noise scales {factors}" if added else "references" if self.mitigates else "none"
        return replace(first, mitigation=method) if self.executor.backend.noisy else first

    def _scales_for(self, alone: Acquisition[_Reader]) -> tuple[Sequence[NoiseScale], int | Ints]:
        """The noise scales that are worth running or were begun earlier, and the items' shots that they go with.

        Items that were measured and corrected before this circuit was first scaled are complete, and get no shots.
        """
        request, scales = alone.request, self.method.scales
        if not scales:
            return (), 0
        circuits = alone.circuits_if_needed()
        wanted = worthwhile(scales, circuits, alone.reader) if circuits else []

        def first_job(rewrite: str) -> float:
            return min((job.number for job in self._jobs(rewrite)), default=math.inf)

        (tripled,) = method_named("zne").scales
        if (start := first_job(scales[0].name)) < math.inf:
            wanted = [scale for scale in scales if scale in wanted or first_job(scale.name) < math.inf]
        # References that began after the tripled noise did only normalise it, and correct too little by themselves.
        since = first_job(tripled.name)
        if since < math.inf and (since < first_job("") or not alone.corrected_before(since).any()):
            held = (self.runner(request.rows, request.shots, request.pairs, scale) for scale in (None, tripled))
            is_from_zne = start == math.inf and not any(runner.needs() for runner in held)
            return (tripled,) if is_from_zne else wanted, request.shots
        if wanted and first_job("") < start and (is_complete := alone.corrected_before(start)).any():
            return () if is_complete.all() else wanted, np.where(is_complete, 0, request.shots)
        return wanted, request.shots

    def _jobs(self, rewrite: str) -> Sequence[Job]:
        return self.executor.journal().all_jobs(self.executor.experiment(self.subject(rewrite)))

    def _circuits(self, request: Request, scale: NoiseScale | None, reader: Reader | None) -> Circuits:
        backend, choice, items = self.executor.backend, self.executor.options.twirl, request.num_items
        layout, target = self.layout(items, scale, with_spare=reader is not None), backend.target
        shots, is_scaled = mean_shots(request.shots), bool(reader and reader.scale)
        variant: Variant = "plain by default" if choice == "auto" else "plain"
        twirls = 1
        if choice is True or (
            choice == "auto" and self._twirl_by_default and target.noisy and not target.noise_by_gate
        ):
            # Extrapolation amplifies the scatter between twirls, so it takes more of them.
            wanted = max(min(math.sqrt(shots) / 2.5, _MOST_TWIRLS), is_scaled * min(shots / 192, 128 if scale else 256))
            twirls = _count_twirls(
                shots, wanted, job_limits(backend, _twirled(layout)), target if choice == "auto" else None
            )
            is_capped = choice == "auto" and not self.executor.is_remote
            while is_capped and twirls * items > max(_MOST_SIMULATED_TWIRLS, items):
                twirls //= 2
            if choice is True or twirls >= _FEWEST_USEFUL_TWIRLS:
                layout, variant = _twirled(layout), "twirled" if self._twirl_by_default else "twirled on request"
            else:
                twirls = 1
        jobs = _count_alternations(shots * items // len(layout.regions), twirls, target) if is_scaled else 1
        return Circuits(layout, job_limits(backend, layout), variant, twirls, jobs)


def _share_of(shots: int | Ints, share: float) -> int | Ints:
    """Rounded up to a multiple of the fewest twirls."""
    rounded = _FEWEST_TWIRLS * np.ceil(shots * share / _FEWEST_TWIRLS).astype(np.int64)
    return int(rounded) if isinstance(shots, int) else rounded


def _count_alternations(shots: int, twirls: int, target: Target) -> int:
    """How many jobs to cut one noise scale's shots into, as far as fees allow, so that all see the same drift."""
    fees = [(target.seconds_per_job, target.seconds_per_shot or 0)]
    fees += [(target.price.per_job, target.price.per_shot)] if target.price else []
    return min(
        [min(max(twirls // 8, 4), 16)] + [1 + int(_FEE_SHARE * shots * per_shot / fee) for fee, per_shot in fees if fee]
    )


def _count_twirls(shots: int, about: float, limits: Limits, priced: Target | None) -> int:
    """How many circuits to spread an item's shots over: ``about`` this many, as far as limits and fees allow."""
    wanted = max(1 << round(math.log2(max(about, 1))), _FEWEST_TWIRLS)
    most = max(1, shots // max(limits.min_shots, _FEWEST_SHOTS_PER_TWIRL))
    if priced:
        per_job, price = min(limits.circuits_per_job, max(1, limits.shots_per_job // shots * wanted)), priced.price
        fees = [(priced.seconds_per_job / limits.circuits_per_job, priced.seconds_per_shot or 0)]
        fees += [(price.per_circuit + price.per_job / per_job, price.per_shot)] if price else []
        for fee, per_shot in fees:
            most = min(most, 1 + int(_FEE_SHARE * (1 + shots * per_shot / fee))) if fee else most
    wanted = min(wanted, 1 << most.bit_length() - 1)
    # A job has one number of shots, so a divisor saves a job for the remainder.
    return next((count for count in range(wanted, min(most, 2 * wanted - 1) + 1) if shots % count == 0), wanted)


@lru_cache(maxsize=32)
def _content(circuit: Circuit) -> tuple[str, list[str]]:
    template, table = lower(circuit)
    return template.digest, list(map(str, table.angles))


@lru_cache(maxsize=32)
def _compiled(
    logical: Logical, backend: Backend, target: Target, packing: Packing, qubits: frozenset[int] | None
) -> Callable[[int, NoiseScale | None], Layout]:
    """Compile a circuit, and return what lays it out on up to a number of the best regions, at a noise scale."""
    best_first = logical.compile(backend, packing, qubits)

    @cache
    def layout(regions: int, scale: NoiseScale | None) -> Layout:
        used = best_first[:regions]
        folded = [Placed(scale.fold(placed.circuit, target), placed.measured) for placed in used] if scale else used
        return Layout(folded, logical.num_inputs, target)

    return lambda regions, scale: layout(min(regions, len(best_first)), scale)


@lru_cache(maxsize=32)
def _twirled(layout: Layout) -> Layout:
    from qkern.mitigation.twirling import TwirledLayout

    return TwirledLayout(layout)
