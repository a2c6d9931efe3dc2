"""The ``local`` back end, which hands each job to the engine that expects to be quickest."""

from functools import cached_property
from pkgutil import resolve_name
from typing import Any

from qkern.backend import Counts, Simulator, Task
from qkern.ir import Template
from qkern.ir.arrays import Complexes, Floats
from qkern.numerics.memory import checked_limit
from qkern_local import ENGINES
from qkern_local.statevector import StatevectorEngine

# Below this many seconds, loading and asking the other engines costs more than they could save.
_QUICK = 5e-4


class LocalSimulator(Simulator):
    """Exact simulation by state vectors, matrix product states or sparse states, chosen for each job.

    Args:
        memory_limit: The working memory of a job in bytes, apart from its result. Each engine has its own default.
        precision: As for ``StatevectorEngine``. The other engines always use double precision.
        device: As for ``StatevectorEngine``. The other engines always run on the CPU.
    """

    def __init__(self, *, memory_limit: int | None = None, precision: str = "double", device: str = "cpu") -> None:
        self._shared: dict[str, Any] = {} if memory_limit is None else {"memory_limit": checked_limit(memory_limit)}
        self._dense = StatevectorEngine(precision=precision, device=device, **self._shared)

    def engine(self, template: Template, rows: int, entries: int = 0) -> Simulator:
        """The engine for ``rows`` states and ``entries`` overlaps. If none can do it, the one chosen says why."""
        task = Task("overlaps" if entries else "states", template, rows, entries)
        if self._dense.cost(task) < _QUICK:
            return self._dense
        cheapest: Simulator = min(self._engines, key=lambda engine: engine.cost(task))
        return cheapest

    def cost(self, task: Task) -> float:
        return self.engine(task.template, task.rows, task.entries).cost(task)

    def states(self, template: Template, angles: Floats) -> Complexes:
        return self.engine(template, len(angles)).states(template, angles)

    def overlaps(self, template: Template, left: Floats, right: Floats | None = None) -> Floats:
        if right is None:
            engine = self.engine(template, len(left), len(left) * (len(left) + 1) // 2)
        else:
            engine = self.engine(template, len(left) + len(right), len(left) * len(right))
        return engine.overlaps(template, left, right)

    def bloch_vectors(self, template: Template, angles: Floats) -> Floats:
        return self.engine(template, len(angles)).bloch_vectors(template, angles)

    def overlap_gradient(self, template: Template, angles: Floats, weights: Floats) -> Floats | None:
        job = template, len(angles), len(angles) ** 2 // 2
        engine: Any = self.engine(*job)
        # Without a gradient from here, the caller pays for two matrices per slot.
        task = Task("overlaps", *job)
        if self._dense.cost(task) < template.num_slots * engine.cost(task):
            engine = self._dense
        gradient: Floats | None = engine.overlap_gradient(template, angles, weights)
        return gradient

    def sample(self, program: Any, angles: Floats, shots: int, seed: int) -> Counts:
        engine = self.engine(program[0], len(angles))
        return engine.sample(engine.compile(*program), angles, shots, seed)

    @cached_property
    def _engines(self) -> list[Any]:
        others = (resolve_name(path) for name, path in ENGINES.items() if name != "statevector")
        return [self._dense, *(engine(**self._shared) for engine in others)]
