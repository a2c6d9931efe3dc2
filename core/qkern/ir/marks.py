"""What a circuit is being read for, and the marks that tell a back end which instruction the author wrote.

A noise model may attach an error to ``id``, to ``u`` or to a label, none of which the IR has. While a circuit is read
for such a back end, the gates of each of those instructions stand between two equal ``mark`` directives.
A feature map is read before its back end is known, so it only keeps their names.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from qkern.ir.gates import Gate, Qubits


class Destination(NamedTuple):
    """The back end or feature map that a circuit is read for. Every reader consults the current one."""

    written_gates: tuple[str, ...] = ()
    """The names and labels of the instructions to mark."""
    time_step: Callable[[], float | None] = lambda: None
    """Gives the seconds in ``dt``. It is called only for a delay in that unit, as it may ask a device."""
    rewritten: set[str] | None = None
    """Collects the names and labels of the instructions that are turned into gates of other names."""


destination = ContextVar("destination", default=Destination())  # noqa: B039 (a tuple cannot be changed)


@contextmanager
def reading_for(given: Destination) -> Iterator[None]:
    """Make this the destination of the circuits that are read in a block."""
    token = destination.set(given)
    try:
        yield
    finally:
        destination.reset(token)


def marked_names() -> tuple[str, ...]:
    """The names that the back end being read for wants marked."""
    return destination.get().written_gates


def marked(name: str, qubits: Qubits, gates: list[Gate], label: str | None = None) -> list[Gate]:
    """The ``gates`` of one instruction, between marks if its name is wanted and they do not already have that name.

    A mark's number is the name's position among those wanted. A ``label`` replaces the name, and one that is not wanted
    gets the number after the last. A name that is also listed as ``"!" + name`` is marked whatever its gates are.
    """
    (names, _, rewritten), written = destination.get(), label or name
    if (not names and rewritten is None) or not qubits:
        return gates
    if [(gate.label, gate.qubits) for gate in gates] == [(written, qubits)] and f"!{name}" not in names:
        return gates
    if rewritten is not None:
        rewritten.update((name, written))
    if name not in names and label not in names:
        return gates
    mark = Gate("mark", qubits, (*names, written).index(written))
    # An identity is written as two X gates, so that there are gates to carry its classical condition.
    inside = [gate for gate in gates if gate.name != mark.name] or [Gate("x", qubits[:1])] * 2
    return [mark, *inside, mark]
