"""Circuits that differ only in their angles, as the rows of one template.

Results are journalled under the template that ran. So on a paid device a circuit keeps the form in which it was first
sent, whichever circuits it is listed with later.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from qkern.ir import Circuit, Feature, Gate, Template, lower
from qkern.ir.arrays import Floats
from qkern.primitives.sending import Sender
from qkern.primitives.work import Counting, Estimating
from qkern.runtime import Executor

Form = tuple[int, ...] | None
"""Which of a circuit's numbers, counted in the order of its gates, become slots. ``None`` leaves it as it is."""

_MOST_UNROLLED_GATES = 200_000


class Member(NamedTuple):
    """One circuit of a call, with its rows."""

    position: int
    template: Template
    angles: Floats


class Group(NamedTuple):
    """Circuits that run as the rows of one template."""

    members: Sequence[Member]
    form: Form

    def merged(self) -> tuple[Template, Floats]:
        """The template and all the rows. The template follows from the form and any one member."""
        first, matrices = self.members[0].template, [member.angles for member in self.members]
        rows = np.concatenate(matrices) if len(matrices) > 1 else matrices[0]
        if self.form is None:
            return first, rows
        gates, slots = list(first.gates()), {number: slot for slot, number in enumerate(self.form, first.num_slots)}
        for number, position in enumerate(np.flatnonzero([_has_number(gate) for gate in gates])):
            if number in slots:
                gates[position] = replace(gates[position], angle=Feature(slots[number]))
            elif gates[position].angle == 0:  # -0.0 would give another digest
                gates[position] = replace(gates[position], angle=0.0)
        template, table = lower(Circuit(first.num_qubits, gates))
        numbers = _numbers(self.members)[:, list(self.form)].repeat(list(map(len, matrices)), axis=0)
        return template, table.evaluate(np.hstack([rows, numbers]))


def structure(template: Template) -> Hashable:
    """A key that is equal for templates which differ at most in the numbers that their rotations take."""
    if template.circuit.gate_counts().total() > _MOST_UNROLLED_GATES:
        return template
    gates = ((g.name, g.targets, g.controls, g.bit, g.condition, _has_number(g) or g.angle) for g in template.gates())
    return template.num_qubits, template.num_slots, tuple(gates)


def grouped(
    executor: Executor, readout: Counting | Estimating, members: Sequence[Member], choices: dict[str, Any]
) -> list[Group]:
    """One group for circuits of equal ``structure``, apart from those that were paid for in other forms.

    ``choices`` gains the forms of those that are new to a paid device, which its journal must keep.
    """
    if not executor.is_remote:
        operations = members[0].template.circuit.operations
        are_equal = all(member.template.circuit.operations == operations for member in members[1:])
        return [Group(members, None if are_equal else _differing(members))]
    journal, names, forms = executor.journal(), [], dict[str, Any]()
    for member in members:
        experiment = executor.experiment(Sender(executor, readout.circuit(member.template)).subject())
        names.append(name := experiment.name)
        # Kernels and features send feature maps too, and always as they are.
        is_unmerged = readout.preserve is False or journal.all_jobs(experiment)
        forms[name] = None if is_unmerged else choices[name] if name in choices else journal.choice(name, "new")
    if new := {name: member for name, member in zip(names, members, strict=True) if forms[name] == "new"}:
        choices.update(chosen := dict.fromkeys(new, _differing(list(new.values())) if len(new) > 1 else None))
        forms.update(chosen)
    alike: defaultdict[tuple[Form, Hashable], list[Member]] = defaultdict(list)
    for name, member in zip(names, members, strict=True):
        form = None if forms[name] is None else tuple(forms[name])
        alike[form, name if form is None else np.delete(_numbers([member]), list(form)).tobytes()].append(member)
    return [Group(own, form) for (form, _), own in alike.items()]


def _differing(members: Sequence[Member]) -> tuple[int, ...]:
    """Only the numbers that differ become slots, as the compiler and the simulators can make use of the others."""
    numbers = _numbers(members)
    return tuple(np.flatnonzero((numbers != numbers[0]).any(axis=0)).tolist())


def _numbers(members: Sequence[Member]) -> Floats:
    """``[member, number]``, with no negative zero."""
    numbers = [[gate.angle for gate in member.template.gates() if _has_number(gate)] for member in members]
    return np.asarray(np.array(numbers, dtype=float) + 0.0)


def _has_number(gate: Gate) -> bool:
    return isinstance(gate.angle, float) and not gate.is_directive
