"""The ``local`` back end, which hands each task to the engine that expects to be quickest."""

import inspect
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pkgutil import resolve_name
from typing import Any, TypeVar

import numpy as np

from qkern.backend import Counts, Simulator, Task, TooLargeError
from qkern.ir import Pauli, Template
from qkern.ir.arrays import Complexes, Floats
from qkern.numerics.memory import checked_limit
from qkern_local import ENGINES, call_started, gpu
from qkern_local.advice import refusal
from qkern_local.clifford import StructureEngine

# Below this many seconds, loading and asking another engine costs more than it could save.
_QUICK = 5e-4
# A structure that is not promising is looked for only if the task would otherwise take longer than this.
_SLOW = 0.05
# Other engines take about this long to judge each gate, which is not worth it once a structure promises less.
_ANALYSIS_PER_GATE = 3e-5
# Counts of up to this many qubits can come from expectation values, where the whole state is out of reach.
_FEW_BITS = 8

_Result = TypeVar("_Result")


class LocalSimulator(Simulator):
    """Noiseless simulation on this machine, by the engine that suits each task.

    Each option goes to every engine that takes it.

    Args:
        memory_limit: The working memory of a job in bytes, apart from its result. Each engine has its own default.
        precision: ``"double"``, or ``"single"`` for state vectors of half the size.
        device: ``"cpu"``, or ``"gpu"`` to use CuPy's current device for the tasks that it should finish sooner.
        tolerance: Allows expectation values to be approximated to about this error, where no exact engine is quick.
        row_seconds: The time allowed for approximating each row, by default six seconds.
    """

    def __init__(
        self,
        *,
        memory_limit: int | None = None,
        precision: str = "double",
        device: str = "cpu",
        tolerance: float | None = None,
        row_seconds: float | None = None,
    ) -> None:
        self._options: dict[str, Any] = {"precision": precision, "tolerance": tolerance}
        if memory_limit is not None:
            self._options["memory_limit"] = checked_limit(memory_limit)
        if row_seconds is not None:
            self._options["row_seconds"] = row_seconds
        self._devices = ("cpu", "gpu") if gpu.wanted(device) else ("cpu",)
        self._engines: dict[str, list[Simulator]] = {}
        # Opening engines reports a bad option or a missing GPU at once. Most jobs need only the first.
        for name in islice(ENGINES, 1 if tolerance is None and row_seconds is None else None):
            self._open(name)

    def cost(self, task: Task) -> float:
        return self._offers(task)[0][0]

    def engine(self, task: Task) -> Simulator:
        """The engine with the lowest cost for a task."""
        return self._offers(task)[0][1]

    def for_training(self, task: Task) -> Simulator:
        seconds, engine = self._offers(task)[0]
        return engine.for_training(task) if seconds < math.inf else self

    def states(self, template: Template, angles: Floats) -> Complexes:
        return self._run(Task("states", template, len(angles)), lambda engine: engine.states(template, angles))

    def overlaps(self, template: Template, left: Floats, right: Floats | None = None) -> Floats:
        if right is None:
            task = Task("overlaps", template, len(left), len(left) * (len(left) + 1) // 2, angles=(left,))
        else:
            task = Task("overlaps", template, len(left) + len(right), len(left) * len(right), angles=(left, right))
        return self._run(task, lambda engine: engine.overlaps(template, left, right))

    def expectations(self, template: Template, angles: Floats, paulis: tuple[Pauli, ...]) -> Floats:
        task = Task("expectations", template, len(angles), paulis=paulis, angles=(angles,))
        return self._run(task, lambda engine: engine.expectations(template, angles, paulis))

    def expectations_with_errors(
        self, template: Template, angles: Floats, paulis: tuple[Pauli, ...]
    ) -> tuple[Floats, Floats | float]:
        task = Task("expectations", template, len(angles), paulis=paulis, angles=(angles,))
        return self._run(task, lambda engine: engine.expectations_with_errors(template, angles, paulis))

    def sample(self, program: Any, angles: Floats, shots: int, seed: int) -> Counts:
        template, measured = program
        task = Task("samples", template, len(angles), shots=shots, angles=(angles,))
        if len(measured) <= _FEW_BITS and self.cost(task) == math.inf:
            with suppress(TooLargeError):
                return Counts.draw(self._marginals(template, angles, measured), shots, np.random.default_rng(seed))
        return self._run(task, lambda engine: engine.sample(engine.compile(*program), angles, shots, seed))

    def overlap_gradient(self, template: Template, angles: Floats, weights: Floats) -> Floats | None:
        engine = self._for_gradient(Task("overlaps", template, len(angles), len(angles) ** 2 // 2))
        return None if engine is None else engine.overlap_gradient(template, angles, weights)

    def cross_overlap_gradient(
        self, template: Template, left: Floats, right: Floats, weights: Floats
    ) -> tuple[Floats, Floats] | None:
        engine = self._for_gradient(Task("overlaps", template, len(left) + len(right), len(left) * len(right)))
        return None if engine is None else engine.cross_overlap_gradient(template, left, right, weights)

    def expectation_gradient(
        self, template: Template, angles: Floats, paulis: tuple[Pauli, ...], weights: Floats
    ) -> Floats | None:
        engine = self._for_gradient(Task("expectations", template, len(angles), paulis=paulis))
        return None if engine is None else engine.expectation_gradient(template, angles, paulis, weights)

    def _marginals(self, template: Template, angles: Floats, measured: tuple[int, ...]) -> Floats:
        """The probabilities of a few qubits' outcomes: the Hadamard transform of the expectations of their parities."""
        from scipy.linalg import hadamard

        size = 1 << len(measured)
        subsets = (sorted(q for bit, q in enumerate(measured) if mask >> bit & 1) for mask in range(1, size))
        paulis = tuple(Pauli(tuple(qubits), "Z" * len(qubits)) for qubits in subsets)
        task = Task("expectations", template, len(angles), paulis=paulis, angles=(angles,))
        if self.cost(task) == math.inf:
            raise TooLargeError(refusal(task))
        parities, errors = self.expectations_with_errors(template, angles, paulis)
        if np.any(errors):
            raise TooLargeError("counts are never approximated")
        return np.asarray(np.column_stack([np.ones(len(angles)), parities]) @ hadamard(size) / size)

    def _for_gradient(self, task: Task) -> Simulator | None:
        """The engine for a task's gradient, unless the caller does better by running the task twice for each slot."""
        seconds, engine = self._offers(replace(task, gradient=True))[0]
        return engine if seconds < _QUICK or seconds < 2 * task.template.num_slots * self.cost(task) else None

    def _run(self, task: Task, call: Callable[[Simulator], _Result]) -> _Result:
        """Try the engines from the cheapest on. Some find out only by running whether a task is too large."""
        reason, started = None, time.monotonic()
        for seconds, engine in self._offers(task):
            if seconds < math.inf or engine.depends_on_angles:
                token = call_started.set(started)
                try:
                    return call(engine)
                except TooLargeError as error:
                    reason = reason or (str(error) if seconds < math.inf else None)
                finally:
                    call_started.reset(token)
        raise TooLargeError(reason or refusal(task))

    def _offers(self, task: Task) -> list[tuple[float, Simulator]]:
        """The engines with their costs, the cheapest first. Asking one takes time, so not all are asked."""
        offers, best, waiting = [], math.inf, []
        for name in ENGINES:
            first, *others = self._open(name)
            enough = _QUICK
            if isinstance(first, StructureEngine):
                if not first.is_promising(task) or best < first.search_seconds(task):
                    waiting.append(first)
                    continue
                enough += _ANALYSIS_PER_GATE * task.template.circuit.gate_counts().total()
            offers += [(seconds := first.cost(task), first), *((engine.cost(task), engine) for engine in others)]
            if seconds < enough:
                break
            best = min(best, seconds)
        else:
            if best > _SLOW:
                offers += [(engine.cost(task), engine) for engine in waiting if engine.search_seconds(task) < best]
        return sorted(offers, key=lambda offer: offer[0])

    def _open(self, name: str) -> list[Simulator]:
        """An engine for the CPU, and a second one for the GPU if that is asked for and the engine can use it."""
        if name not in self._engines:
            engine = resolve_name(ENGINES[name])
            taken = inspect.signature(engine).parameters
            options = {key: value for key, value in self._options.items() if key in taken}
            places = [{"device": device} for device in self._devices] if "device" in taken else [{}]
            self._engines[name] = [engine(**options, **place) for place in places]
        return self._engines[name]
