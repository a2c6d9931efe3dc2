"""What a call would run, and what an object has run."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, field, fields, replace
from typing import Any

from qkern.runtime.layout import Layout

_TOTALS = ("entries", "circuits", "shots", "jobs", "reused_entries", "price", "qpu_seconds", "mitigation_shots")
_LISTED_QUBITS = 12
_SECONDS_PER_SHOT = 1e-4
"""About the least that reset and readout take, for a device that does not state its times."""


def _shown(caption: str, form: str = ",d", default: Any = 0) -> Any:
    return field(default=default, metadata={"caption": caption, "form": form})


@dataclass(frozen=True)
class Plan:
    """What a call would run. Plans add up with ``+``.

    Attributes:
        entries: The distinct kernel entries or circuits that the call needs, reused ones included.
        circuits: The circuits to send, twirls and references included.
        shots: The shots of all circuits together.
        jobs: The submissions to the back end.
        two_qubit_gates: For one entry, as compiled.
        entries_per_circuit: How many entries are packed side by side.
        reused_entries: The entries that are already measured or queued.
        price: In US dollars, where the device states its prices.
        qpu_seconds: The device time, where the device states its times.
        twirls: The circuits over which each entry's shots are spread.
        mitigation: On a noisy back end, the method: references alone, or with the noise scales to extrapolate from.
        mitigation_shots: The part of ``shots`` that mitigation adds.
        depth: The layers of two-qubit gates.
        duration: The seconds that the gates of one shot take.
        estimated_error: The chance, from the calibration, that a shot of one entry suffers a fault.
        qubits: The physical qubits in use.
        signal: For each observable, the share of its value that the calibration predicts will survive the noise.
            Mitigation divides by it, so the error bars grow by its inverse. It is empty where there is no prediction.
        classical_seconds: The estimated time of an exact simulation on this machine, or ``None`` if there is none.
    """

    entries: int = _shown("entries")
    circuits: int = _shown("circuits")
    shots: int = _shown("shots")
    jobs: int = _shown("jobs")
    two_qubit_gates: int = _shown("two-qubit gates per entry")
    entries_per_circuit: int = _shown("entries per circuit", default=1)
    reused_entries: int = _shown("reused entries")
    price: float | None = _shown("price (USD)", ",.2f", None)
    qpu_seconds: float | None = _shown("QPU seconds", ",.2f", None)
    twirls: int = _shown("twirls", default=1)
    mitigation: str | None = _shown("mitigation", "s", None)
    mitigation_shots: int = _shown("shots added by mitigation")
    depth: int = _shown("two-qubit depth")
    duration: float = _shown("seconds of gates a shot", ".3g", 0.0)
    estimated_error: float = _shown("estimated error", ".3f", 0.0)
    qubits: tuple[int, ...] = ()
    signal: tuple[float, ...] = ()
    classical_seconds: float | None = _shown("exact simulation (seconds)", ".2g", None)

    def on(self, layout: Layout) -> Plan:
        """This plan with the figures of a compiled circuit."""
        return replace(
            self,
            two_qubit_gates=layout.two_qubit_gates,
            depth=layout.depth,
            duration=layout.duration,
            estimated_error=sum(region.error for region in layout.regions) / len(layout.regions),
            qubits=layout.qubits,
        )

    def __add__(self, other: Plan) -> Plan:
        """Totals add up, and the figures of one circuit are the worse of the two."""
        merged: dict[str, Any] = totals([self, other]) | {"qubits": tuple(sorted({*self.qubits, *other.qubits}))}
        merged["signal"] = min(self.signal, other.signal, key=lambda signal: min(signal, default=2))
        seconds = [plan.classical_seconds for plan in (self, other) if plan.entries]
        merged["classical_seconds"] = sum(filter(None, seconds)) if seconds and None not in seconds else None
        for name in vars(self).keys() - merged.keys():
            known = [value for value in (getattr(self, name), getattr(other, name)) if value is not None]
            merged[name] = max(known, default=None)
        return Plan(**merged)

    def __str__(self) -> str:
        shown = {
            each.metadata["caption"]: format(value, each.metadata["form"])
            for each in fields(self)
            if each.metadata and (value := getattr(self, each.name)) is not None
        }
        if self.signal:
            shown |= {
                "signal kept, median": f"{statistics.median(self.signal):.1%}",
                "signal kept, weakest": f"{min(self.signal):.1%}",
            }
        if self.qubits:
            is_few = len(self.qubits) <= _LISTED_QUBITS
            shown["qubits"] = ", ".join(map(str, self.qubits)) if is_few else f"{len(self.qubits)} in all"
        lines = [f"{caption:<26}{text:>14}" for caption, text in shown.items()]
        is_on_device = self.qpu_seconds or self.price or self.estimated_error
        device_seconds = self.qpu_seconds or self.shots * (self.duration + _SECONDS_PER_SHOT)
        if is_on_device and self.classical_seconds is not None and self.classical_seconds < device_seconds:
            lines.append('An exact local simulation is quicker than this run: backend="local" needs no device.')
        return "\n".join(lines)


def totals(plans: list[Plan]) -> dict[str, Any]:
    """The sums of the fields that add up. A price or a time that no plan states is ``None``."""
    known = {name: [value for plan in plans if (value := getattr(plan, name)) is not None] for name in _TOTALS}
    return {name: sum(values) if values else None for name, values in known.items()}


@dataclass
class Usage:
    """What an object has run so far, and how many entries it found already measured."""

    circuits: int = 0
    shots: int = 0
    jobs: int = 0
    reused_entries: int = 0

    def add(self, other: Usage | Plan) -> None:
        for name in vars(self):
            setattr(self, name, getattr(self, name) + getattr(other, name))

    def add_job(self, circuits: int, shots_each: int) -> None:
        self.circuits += circuits
        self.shots += circuits * shots_each
        self.jobs += 1
