"""The options of everything that runs circuits, declared once."""

import os
import sys
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from qkern.backend import Backend, TooLargeError
from qkern.validation import whole_number

DEFAULT_SHOTS = 1024
MAX_SHOTS = 2**53
"""Up to this many, a float counts shots exactly."""
_MAX_QUBITS = 1_000_000


@dataclass(eq=False)
class RunOptions:
    """The options that ``run``, ``expectations``, kernels, features and searches all take.

    Args:
        backend: A name such as ``"ibm:melbourne"``, or the result of ``get_backend``.
        shots: For each circuit or kernel entry, however many twirls they are spread over. ``None`` gives exact values
            where the back end can, and takes 1,024 shots elsewhere.
        twirl: Whether circuits are sent with random Pauli frames, which turn coherent errors into ones that can be
            measured and removed. ``"auto"`` twirls on noisy back ends, as far as their fees make it worthwhile,
            except in ``run``, which sends the circuit as it is written.
        mitigation: How counts are read on a noisy back end. ``"auto"`` corrects them by reference circuits that run
            beside them, and extrapolates deep circuits to zero noise. ``"scalable"`` is what ``"auto"`` does when the
            circuit cannot be simulated. ``"zne"`` always extrapolates. ``None`` gives raw values from the same counts.
        pack: Whether several circuits run side by side on one device. ``"auto"`` packs on real devices and their
            snapshots, as far as the estimated error stays near that of the best region.
        qubits: The only physical qubits that may be used.
        exclude_qubits: Physical qubits that must not be used.
        journal: A file that keeps counts across processes. ``None`` uses one in the user's data folder for remote
            devices, ``True`` does so for any back end, and ``False`` keeps none.
        max_shots: A hard budget in shots. A paid device needs one of the three budgets. A budget covers an object with
            all its copies, or with a named journal everything run under a budget on this back end in that journal.
        max_cost: A hard budget in US dollars.
        max_seconds: A hard budget in seconds of device time.
        random_state: Makes simulated sampling repeatable.
        trial: Any label. Results are reused only under the same label, so a new one asks for a fresh measurement.
    """

    backend: str | Backend = "local"
    _: KW_ONLY
    shots: int | None = None
    twirl: bool | str = "auto"
    mitigation: str | None = "auto"
    pack: bool | str = "auto"
    qubits: Collection[int] | None = None
    exclude_qubits: Collection[int] | None = None
    journal: str | os.PathLike[str] | bool | None = None
    max_shots: int | None = None
    max_cost: float | None = None
    max_seconds: float | None = None
    random_state: Any = None
    trial: int | str | None = None

    def __post_init__(self) -> None:
        if self.shots is not None:
            self.shots = whole_number("shots", self.shots)
            require_countable(self.shots)
        if self.max_shots is not None:
            self.max_shots = whole_number("max_shots", self.max_shots, least=0)
        self.twirl, self.pack = _switch("twirl", self.twirl), _switch("pack", self.pack)
        self.qubits = _labels("qubits", self.qubits)
        self.exclude_qubits = _labels("exclude_qubits", self.exclude_qubits)
        self.max_cost, self.max_seconds = _amount("max_cost", self.max_cost), _amount("max_seconds", self.max_seconds)
        if self.journal is not None and not isinstance(self.journal, str | os.PathLike | bool | np.bool_):
            raise TypeError(f"journal must be a path, True, False or None, not {self.journal!r}")

    @property
    def has_budget(self) -> bool:
        return not (self.max_shots is None and self.max_cost is None and self.max_seconds is None)


def require_countable(shots: int, most: int = MAX_SHOTS) -> None:
    """Refuse more shots than can be counted exactly."""
    if shots > most:
        raise TooLargeError(f"at most {most:,} shots can be counted; use fewer, or shots=None for exact values")


def _switch(name: str, value: object) -> bool | str:
    if isinstance(value, str) and value == "auto":
        return value
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be 'auto', True or False, not {value!r}")
    return bool(value)


def _labels(name: str, value: object) -> list[int] | None:
    if value is None:
        return None
    if isinstance(value, str) or not isinstance(value, Collection):
        raise ValueError(f"{name} must be a list of physical qubit numbers, not {value!r}")
    if next(islice(value, _MAX_QUBITS, None), None) is not None:
        raise TooLargeError(f"{name} lists over {_MAX_QUBITS:,} qubits, which is more than any device has")
    return sorted({whole_number(f"each of {name}", qubit, least=0) for qubit in value})


def _amount(name: str, value: object) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Real) or value < 0 or not value <= sys.float_info.max:
        raise ValueError(f"{name} must be a finite number, 0 or more, not {value!r}")
    return float(value)
