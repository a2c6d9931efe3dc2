"""The values of ``mitigation=``. A method adds circuits after compilation, and then combines their estimates.

To add a method, write those two steps here and list them in ``METHODS``. Each of its circuits is twirled, and is
corrected by references of its own, before its estimate is combined.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from qkern.backend import Target
from qkern.ir import Circuit, Gate
from qkern.mitigation.estimate import Estimate

Rewrite = Callable[[Circuit, Target], Circuit]


class Method(NamedTuple):
    """The circuits to run beside the compiled one, by names that enter the journal's keys, and how to read them all."""

    rewrites: dict[str, Rewrite]
    combine: Callable[[Sequence[Estimate]], Estimate]


def _tripled(circuit: Circuit, target: Target) -> Circuit:
    """Each entangling gate, then its inverse, then itself again: the same unitary with three times their noise."""
    from qkern.compile import decompose

    gates: list[Gate] = []
    for gate in circuit.gates():
        gates.append(gate)
        if len(gate.qubits) > 1 and not gate.is_directive:
            inverse = Circuit(circuit.num_qubits, [gate.inverse()])
            is_native = target.gates is None or gate.inverse().label in target.gates
            gates += [*(inverse if is_native or not target.gates else decompose(inverse, target.gates)).gates(), gate]
    return Circuit(circuit.num_qubits, gates, circuit.name)


def _extrapolated(estimates: Sequence[Estimate]) -> Estimate:
    """The straight line through the values at one and three times the noise, at no noise (arXiv 1612.02058)."""
    once, thrice = estimates
    values, errors = 1.5 * once.values - 0.5 * thrice.values, np.hypot(1.5 * once.errors, 0.5 * thrice.errors)
    return once.derived(values, errors, once.shots + thrice.shots, once.raw)


METHODS = {
    "auto": Method({}, lambda estimates: estimates[0]),
    "zne": Method({"noise x3": _tripled}, _extrapolated),
}


def method_named(name: object) -> Method:
    """The method for a value of ``mitigation=``. With ``None``, the compiled circuit alone is read."""
    if name is not None and not (isinstance(name, str) and name in METHODS):
        raise ValueError(f"mitigation must be {', '.join(map(repr, METHODS))} or None, not {name!r}")
    return METHODS[name or "auto"]
