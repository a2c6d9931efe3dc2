"""Pauli strings, the observables that simulators and devices measure."""

from __future__ import annotations

import re
from dataclasses import dataclass

_FACTOR = re.compile(r"([IXYZ])(\d+)")


@dataclass(frozen=True, slots=True)
class Pauli:
    """The product of ``letters[k]`` on ``qubits[k]``. The qubits ascend, and with none it is the identity.

    >>> Pauli.parse("Z2 X0")
    Pauli(qubits=(0, 2), letters='XZ')
    """

    qubits: tuple[int, ...]
    letters: str

    @classmethod
    def parse(cls, text: str) -> Pauli:
        """From factors such as ``"X0 Z2"``, in any order. ``"I"`` is the identity."""
        if text.strip() != "I" and (not text.strip() or _FACTOR.sub("", text).strip(" *@")):
            raise ValueError(
                f"cannot read the observable {text!r}; write each factor as X, Y or Z and its qubit, such as 'X0 Z2'"
            )
        factors = sorted((int(qubit), letter) for letter, qubit in _FACTOR.findall(text))
        if len({qubit for qubit, _ in factors}) < len(factors):
            raise ValueError(f"the observable {text!r} names a qubit twice")
        acting = [factor for factor in factors if factor[1] != "I"]
        return cls(tuple(qubit for qubit, _ in acting), "".join(letter for _, letter in acting))

    def __str__(self) -> str:
        return " ".join(f"{letter}{qubit}" for qubit, letter in zip(self.qubits, self.letters, strict=True)) or "I"


def one_qubit_paulis(num_qubits: int) -> tuple[Pauli, ...]:
    """X, Y and Z on qubit 0, then on qubit 1, and so on."""
    return tuple(Pauli((qubit,), letter) for qubit in range(num_qubits) for letter in "XYZ")
