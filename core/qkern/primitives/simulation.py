"""What counts, expectations and overlaps share: calling an exact simulator, and the predictions in their plans."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from qkern.backend import BudgetError, Simulator, Task
from qkern.backend.registry import resolve_backend
from qkern.ir import Template, lower
from qkern.ir.arrays import Floats
from qkern.runtime import Executor, Plan
from qkern.runtime.plan import totals


def classical_seconds(task: Task) -> float | None:
    """The estimated time of an exact simulation on this machine, or ``None`` if no engine can do it."""
    local = resolve_backend("local")
    seconds = local.cost(task) if isinstance(local, Simulator) else math.inf
    return seconds if seconds < math.inf else None


@contextmanager
def predicting(plan: Callable[[], Plan]) -> Iterator[None]:
    """Add a call's predictions to the plan in a ``BudgetError``. They take time, so they are made only then."""
    try:
        yield
    except BudgetError as error:
        if (shown := error.plan) is not None:
            error.plan = replace(plan(), **totals([shown]))
            error.args = (str(error).replace(str(shown), str(error.plan)),)
        raise


def in_native_gates(
    executor: Executor, template: Template, *matrices: Floats | None
) -> tuple[Simulator, Template, list[Any]]:
    """The exact simulator, with the template and the angle matrices rewritten to its gates."""
    simulator = executor.backend
    if not isinstance(simulator, Simulator):
        raise TypeError(f"{simulator.name} is not an exact simulator")
    executor.require_qubits(template.num_qubits)
    if simulator.target.gates is None:
        return simulator, template, list(matrices)
    from qkern.compile import decompose

    native, table = lower(decompose(template.circuit, simulator.target.gates))
    return simulator, native, [None if angles is None else table.evaluate(angles) for angles in matrices]
