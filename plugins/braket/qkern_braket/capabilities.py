"""A device's capabilities document as a ``Target``."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import permutations
from typing import Any

from qkern.backend import EdgeCalibration, Limits, Price, QubitCalibration, Target, UnknownBackendError
from qkern.ir.importing import SECONDS
from qkern.ir.library import BRAKET_NAMES
from qkern_braket.native import DRIVES, ENTANGLERS, NativeGates

_PROGRAM = "braket.ir.openqasm.program"
_PROGRAM_SET = "braket.ir.openqasm.program_set"
# The same for every QPU in Braket's price list, and not part of the capabilities.
_TASK_FEE = 0.30
# IonQ's limit on a task's gates times its shots, which is not part of them either.
_IONQ_GATE_SHOTS = 1_000_000
# Providers mark a broken qubit or edge with a fidelity that is no better than chance.
_BROKEN = 0.5

Document = Mapping[str, Any]


def read_capabilities(document: Document, *, is_qpu: bool) -> tuple[Target, NativeGates | None]:
    """The target, and the native gates. Without these the service compiles and places the circuits itself."""
    if _PROGRAM not in document["action"]:
        raise UnknownBackendError("this Braket device does not run gate circuits")
    action, paradigm = document["action"][_PROGRAM], document["paradigm"]
    supported = {name.lower() for name in action["supportedOperations"]}
    cost = document["service"].get("deviceCost") or {}
    target = Target(
        paradigm["qubitCount"],
        frozenset(label for label, name in {**BRAKET_NAMES, "barrier": "barrier"}.items() if name in supported),
        noisy=is_qpu,
        limits=_limits(document, is_qpu),
        paid=True,
        # A managed simulator bills by the minute and cannot be stopped at a limit, so no price can be promised.
        price=Price(per_job=_TASK_FEE, per_shot=cost["price"]) if cost.get("unit") == "shot" else None,
    )
    native = {name.lower() for name in paradigm.get("nativeGateSet", ())}
    drive = next((drive for drive, gates in DRIVES.items() if gates <= native), None)
    # Rigetti's pulses cannot make the basis changes of the ion traps' gates.
    entanglers = [name for name in ENTANGLERS if name in native and (drive != "rx" or name not in ("ms", "xx"))]
    if not (drive and entanglers and "verbatim" in (action.get("supportedPragmas") or ())):
        return target, None
    graph = paradigm["connectivity"]["connectivityGraph"]
    labels = sorted({int(label) for qubit, neighbours in graph.items() for label in (qubit, *neighbours)})
    qubits = {q: _qubit(document, q) for q in labels or range(paradigm["qubitCount"])}
    working = {q for q, figures in qubits.items() if max(figures.gate_error, sum(figures.readout) / 2) < _BROKEN}
    by_entangler = {name: dict(_edges(document, name, working)) for name in entanglers}
    entangler = max(entanglers, key=lambda name: len(by_entangler[name]))
    listed = by_entangler[entangler]
    edges = {(b, a): figures for (a, b), figures in listed.items()} | listed
    complete = len(edges) == len(qubits) * (len(qubits) - 1) and max(qubits) == len(qubits) - 1
    natives = NativeGates(drive, entangler, {frozenset(pair): pair for pair in listed})
    return replace(
        target,
        num_qubits=max(qubits) + 1,
        gates=natives.gates | (native & {"barrier"}),
        native_gates_per_entangler=ENTANGLERS[entangler],
        edges=None if complete else frozenset(edges),
        qubit_calibration=qubits,
        edge_calibration=edges,
    ), natives


def _limits(document: Document, is_qpu: bool) -> Limits:
    least, most = document["service"]["shotsRange"]
    # QPUs run in windows of a few hours a day, so much work has to be waiting when one opens.
    limits = Limits(1, most, max(1, least), queued_jobs=200 if is_qpu else 20)
    if ".ionq." in document["braketSchemaHeader"]["name"]:
        limits = replace(limits, gate_shots_per_job=_IONQ_GATE_SHOTS)
    sets = document["action"].get(_PROGRAM_SET)
    if not sets or sets["maximumExecutables"] < 2:
        return limits
    return replace(
        limits,
        circuits_per_job=sets["maximumExecutables"],
        shots_per_circuit=min(most, sets["maximumTotalShots"]),
        min_shots_per_job=sets.get("minimumTotalShots") or 1,
        shots_per_job=sets["maximumTotalShots"],
    )


def _figure(document: Document, *paths: str, default: Any = None) -> Any:
    """The value at the first of these dotted paths that has one, since most of the calibration is optional.

    A duration that states its unit is given in seconds.
    """
    for path in paths:
        value: Any = document
        for key in path.split("."):
            value = (value[int(key)] if isinstance(value, list) else value.get(key)) if value else None
        if isinstance(value, dict) and "unit" in value:
            return value["value"] * SECONDS[value["unit"].lower()]
        if value not in (None, [], {}):
            return value
    return default


def _qubit(document: Document, qubit: int) -> QubitCalibration:
    """A qubit's own figures, else those of the whole device, else those in IonQ's own format."""
    figure, own = partial(_figure, document), f"standardized.oneQubitProperties.{qubit}"
    measured = {_figure(e, "fidelityType.name"): e["fidelity"] for e in figure(f"{own}.oneQubitFidelity", default=())}
    gate = figure("standardized.singleQubitFidelity.0.fidelity", "provider.fidelity.1Q.mean", default=1.0)
    simultaneous = measured.get("SIMULTANEOUS_RANDOMIZED_BENCHMARKING")  # Rigetti writes 0 for "not measured"
    gate = simultaneous or measured.get("RANDOMIZED_BENCHMARKING", gate if simultaneous is None else 0.0)
    readout = figure("standardized.readoutFidelity.0.fidelity", "provider.fidelity.spam.mean", default=1.0)
    # IQM lists these two error rates among its fidelities.
    false_one, false_zero = (
        measured.get(f"READOUT_ERROR_{flip}", 1 - measured.get("READOUT", readout)) for flip in ("0_TO_1", "1_TO_0")
    )
    seconds = figure("standardized.singleQubitGateDuration", "provider.timing.1Q", default=0.0)
    t1, t2 = (figure(f"{own}.{t}", f"standardized.{t}", f"provider.timing.{t}") or None for t in ("T1", "T2"))
    return QubitCalibration((false_one, false_zero), 1 - gate, seconds, t1, t2)


def _edges(document: Document, entangler: str, qubits: set[int]) -> Iterator[tuple[tuple[int, int], EdgeCalibration]]:
    """The working pairs as the device lists them, with the figures of one ZZ rotation."""
    figure, connectivity = partial(_figure, document), document["paradigm"]["connectivity"]
    wired = {(int(a), int(b)) for a, neighbours in connectivity["connectivityGraph"].items() for b in neighbours}
    if connectivity["fullyConnected"]:
        wired = set(permutations(qubits, 2))
    if calibrated := figure("standardized.twoQubitProperties"):
        fidelities = {
            (int(name.split("-")[0]), int(name.split("-")[1])): entry["fidelity"]
            for name, properties in calibrated.items()
            for entry in properties["twoQubitGateFidelity"]
            if entry["gateName"].lower() == entangler
        }
    else:
        overall = figure("standardized.twoQubitGateFidelity.0.fidelity", "provider.fidelity.2Q.mean", default=1.0)
        fidelities = dict.fromkeys(sorted(wired), overall)
    seconds = figure("standardized.twoQubitGateDuration", "provider.timing.2Q", default=0.0)
    uses = ENTANGLERS[entangler]
    for pair, fidelity in fidelities.items():
        if fidelity > _BROKEN and set(pair) <= qubits and (pair in wired or pair[::-1] in wired):
            yield pair, EdgeCalibration(1 - fidelity**uses, uses * seconds)
