"""What a diagnosis found, as plain data, and the verdict that follows from it."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from qkern.diagnostics.candidates import AS_GIVEN, EXACT, GUESS, NOT_RIVALS, PIPELINE, QUANTUM
from qkern.diagnostics.comparison import Score
from qkern.diagnostics.measures import Concentration, Simulation, Spectrum, WrapAround, rounded

_HEADLINES = {
    "helps": "The quantum kernel helps on this data.",
    "worse": "The quantum kernel does not help on this data: a classical model does better.",
    "no evidence": "There is no evidence that the quantum kernel helps on this data.",
    "nothing learnt": "There is no evidence that the quantum kernel does better on this data than a constant guess.",
    "undecided": "This data cannot decide whether the quantum kernel helps.",
    "not compared": "The quantum kernel learns this data; whether it helps is open.",
}
_NAMED_FEATURES = 4
_WORTH_TUNING = 0.05
_LEAST_RARE_ROWS = 10
# With a rare class, an outcome counts only if it holds with intervals that are this many times narrower and wider.
_STRETCH = 1.5


@dataclass(frozen=True)
class SweepPoint:
    """The quantum kernel at one bandwidth, which is ``factor`` times its own, with the best C."""

    bandwidth: float
    factor: float
    score: float
    alignment: float
    mean: float
    spread: float


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """The result of ``diagnose``. Its attributes are the keys of ``to_dict()``, and printing it gives the verdict.

    The figures of a single matrix are for the bandwidth as given.
    """

    title: str
    kernel: str
    qubits: int | None
    task: str
    metric: str
    rows: int
    total_rows: int
    rarest_class: int | None
    """The rows of the smallest class, where another is over three times as large."""
    simulated: bool
    """False if the scores are those of a Gram matrix or features that were measured."""
    simulation: Simulation | None
    full_width_simulation: Simulation | None
    """The same with all columns of ``X``, if a pipeline reduces their number."""
    concentration: Concentration
    tuned_concentration: Concentration
    """At the best bandwidth, which may be so small that it takes more shots."""
    spectrum: Spectrum
    alignment: dict[str, float]
    geometric_difference: float | None
    wrap_around: WrapAround | None
    sweep: list[SweepPoint]
    comparison: dict[str, Score]
    notes: list[str]
    exhibits: Any = field(compare=False)
    """The rows, the matrix and the kernels from which the page's figures are drawn. ``to_dict`` leaves them out."""

    def to_dict(self) -> dict[str, Any]:
        """The findings as JSON data."""
        found = {"outcome": self.outcome, "verdict": self.verdict, **asdict(replace(self, exhibits=None))}
        return {name: value for name, value in found.items() if name != "exhibits"}

    def to_html(self) -> str:
        """One page with its plots inside it, which makes no request and runs no script."""
        from qkern.diagnostics.page import render

        return render(self)

    def __repr__(self) -> str:
        return self.verdict

    @property
    def outcome(self) -> str:
        """``"helps"``, ``"worse"``, ``"no evidence"``, ``"nothing learnt"``, ``"not compared"`` or ``"undecided"``."""
        if self.rarest_class is None:
            return self._outcome(1)
        firm = self.rarest_class >= _LEAST_RARE_ROWS and self._outcome(1 / _STRETCH) == self._outcome(_STRETCH)
        return self._outcome(1) if firm else "undecided"

    @property
    def headline(self) -> str:
        """The verdict in one sentence."""
        return _HEADLINES[self.outcome]

    @property
    def reasons(self) -> list[str]:
        """The evidence, and then what stands in the kernel's way."""
        return [self._evidence(), *self._qualifications(), *self._obstacles()]

    @property
    def verdict(self) -> str:
        """Whether the kernel helps, with the evidence, in plain words."""
        return " ".join([self.headline, *self.reasons])

    def _outcome(self, stretch: float) -> str:
        leads = {name: entry.lead for name, entry in self.comparison.items() if entry.lead}
        ahead = {name for name, lead in leads.items() if lead.mean > stretch * (lead.mean - lead.low)}
        behind = {name for name, lead in leads.items() if -lead.mean > stretch * (lead.high - lead.mean)}
        if behind.intersection(classical := self._classical()):
            return "worse"
        if GUESS not in ahead:
            return "nothing learnt"
        if not classical:
            return "not compared"
        return "helps" if ahead.issuperset(classical) else "no evidence"

    def _classical(self) -> list[str]:
        return [name for name in self.comparison if name not in NOT_RIVALS]

    def _evidence(self) -> str:
        rivals = [GUESS] if self.outcome == "nothing learnt" else self._classical() or [GUESS]
        rival = max(rivals, key=lambda name: self.comparison[name].score.mean)
        theirs = self.comparison[rival]
        assert theirs.lead is not None
        rows = f"{self.rows:,}" + (f" of the {self.total_rows:,}" if self.rows < self.total_rows else "")
        named = "a constant guess" if rival == GUESS else f"the best classical model ({rival})"
        caveat = {
            "helps": " That beats these baselines; it is not a quantum advantage"
            + (", as the kernel was simulated." if self.simulated else ", as other classical models were not tried."),
            "not compared": " There are no rows of numbers, so no classical model was tried.",
        }
        source = "simulated without noise" if self.simulated else "as measured"
        return (
            f"Tuned, and {source} on {rows} rows, its {self.metric} is "
            f"{self.comparison[QUANTUM].score.mean:.3f} against {theirs.score.mean:.3f} for {named}: a difference of "
            f"{theirs.lead.mean:+.3f} (95% interval {theirs.lead.low:+.3f} to {theirs.lead.high:+.3f})."
        ) + caveat.get(self.outcome, "")

    def _qualifications(self) -> Iterator[str]:
        if self.outcome == "undecided":
            yield (
                f"The rarest class has only {self.rarest_class:,} of these rows, so another split could give another "
                "verdict; more rows of that class would settle it."
            )
        if own := self.comparison.get(PIPELINE):
            yield f"The pipeline as given, with its own final steps, scores {own.score.mean:.3f}."
        if (exact := self.comparison.get(EXACT)) and exact.lead:
            effect = "raised the score, so the circuit is not the cause of that gain" if exact.lead.low > 0 else ""
            effect = effect or ("lowered the score" if exact.lead.high < 0 else "made no clear difference")
            yield (
                f"The same circuits without noise score {exact.score.mean:.3f} (the measured values lead by "
                f"{exact.lead.low:+.3f} to {exact.lead.high:+.3f}): noise {effect}."
            )
        widths = {"The whole map": self.simulation, "Without reducing the features, a map": self.full_width_simulation}
        for subject, found in widths.items():
            if found and (seconds := found.seconds) is not None:
                time = "under 0.1 seconds" if seconds < 0.1 else f"about {rounded(seconds)} seconds"
                yield f"{subject} of {found.qubits:,} qubits can be simulated exactly, in {time} for these rows."
            elif found:
                yield f"{subject} of {found.qubits:,} qubits cannot be simulated exactly on this machine."

    def _obstacles(self) -> Iterator[str]:
        if (given := self.comparison.get(AS_GIVEN)) and given.lead and given.lead.mean >= _WORTH_TUNING:
            best, shots = self.comparison[QUANTUM].best, self.tuned_concentration.shots_needed
            cost = f", where resolving the entries takes about {rounded(shots)} shots" if shots else ""
            yield (
                f"With the bandwidth as given it reaches only {given.score.mean:.3f}; "
                f"try C={best['C']:g} and {best['factor']:.3g} times that bandwidth{cost}."
            )
        if self.wrap_around and (names := self.wrap_around.features):
            more = f" and {len(names) - _NAMED_FEATURES} more" if len(names) > _NAMED_FEATURES else ""
            yield (
                f"As given, the map wraps around in {', '.join(names[:_NAMED_FEATURES])}{more}, so distant values can "
                "look alike; that suits only a target with the same period."
            )
        if (found := self.concentration).concentrated:
            needed = "no number of" if found.shots_needed is None else f"about {rounded(found.shots_needed)}"
            yield (
                f"As given, its entries are concentrated: they differ by {found.spread:.2g}, against noise of "
                f"{found.shot_noise:.2g} at {found.shots:,} shots, and {needed} shots would resolve them."
            )
