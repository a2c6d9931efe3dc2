"""What to tell a user whose task is too large for every engine."""

from collections import Counter

from qkern.backend import Task
from qkern.numerics.memory import gibibytes
from qkern_local.survey import linked_pairs

# A higher memory_limit is suggested while state vectors would fit in a large server.
_WIDEST_STATE = 34


def refusal(task: Task) -> str:
    """The reason, and the ways out that apply to this task and circuit."""
    width = task.template.num_qubits
    if task.kind == "states":
        return f"state vectors of {width} qubits take {gibibytes(16 << width)} each. {ways_out(task)}"
    what = "expectation values" if task.kind == "expectations" else task.kind
    reason = f"this circuit of {width} qubits is too entangled to simulate its {what} exactly within memory_limit"
    return f"{reason}. {ways_out(task)}"


def ways_out(task: Task) -> str:
    """A sentence that lists what the user can change."""
    circuit, ways = task.template.circuit, ["use fewer qubits (fewer features, as by PCA first)"]
    if (width := circuit.num_qubits) <= _WIDEST_STATE:
        ways.append(f"make room for state vectors, with get_backend('local', memory_limit=2**{width + 6})")
    if task.kind == "states":
        return f"To go on, {'; or '.join(ways)}"
    partners = Counter(qubit for pair in linked_pairs(circuit) for qubit in pair)
    if (most := max(partners.values(), default=0)) > 2:
        ways.insert(0, f"entangle fewer pairs, as entanglement='linear' does (a qubit now has up to {most} partners)")
    if circuit.count_entangling() > partners.total() // 2:
        ways.insert(0, "use fewer repetitions")
    if task.kind == "expectations":
        ways.insert(0, "accept an approximation with an error estimate, get_backend('local', tolerance=0.01)")
    else:
        ways.append("truncate with an error bound, get_backend('local:mps', max_bond=32)")
    if task.kind == "overlaps":
        ways.append("use ProjectedKernel or QuantumFeatures, which need only local observables")
    return f"To go on, {'; '.join(ways)}; or run it on a device"
