"""``run``, ``expectations``, ``plan`` and ``submit``: any circuits, on any back end, for any number of rows."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from qkern.errors import refuses_too_large
from qkern.mitigation.methods import method_named
from qkern.primitives.merging import Member, grouped, structure
from qkern.primitives.submission import Submission
from qkern.primitives.work import Counting, Estimating, Work, prepared
from qkern.runtime import Executor, Plan, RunOptions
from qkern.runtime.hashing import as_seed
from qkern.runtime.session import Account, Session

_OPTIONS = [option.name for option in fields(RunOptions)]
_OWN_OPTIONS = ("shots", "trial")
_GroupWork = tuple[Counting | Estimating, Sequence[Member], Work]


@refuses_too_large
def run(
    circuit: Any, X: Any = None, *, measure: Sequence[int] | None = None, optimize: bool = False, **options: Any
) -> Any:
    """Run a circuit once for each row of ``X``, and return the ``Counts`` as they were measured.

    The circuit is translated and routed for the back end, and is twirled only under ``twirl=True``.

    Args:
        circuit: A ``Circuit``, a feature map, a Qiskit or Braket circuit, a PennyLane tape, or OpenQASM text. A list
            of them runs under one plan and budget, and gives a list of results. In it, a dict such as
            ``{"circuit": c, "X": rows, "shots": 100}`` gives a circuit arguments, ``shots`` or a ``trial`` of its own.
        X: One row of features for each run, or ``None`` for a circuit with no parameters. A dict, a list of dicts and
            the columns of a DataFrame are matched to the parameters by name.
        measure: The qubits to read: character ``b`` of an outcome is the qubit ``measure[b]``. By default it is the
            circuit's classical bit ``b`` or, if the circuit measures nothing, qubit ``b``.
        optimize: Whether the compiler may merge, cancel and resynthesise gates, keeping the circuit's unitary. By
            default every entangling gate is run. Neither setting reuses the other's results.
        options: Any of ``RunOptions``, such as ``backend``, ``shots`` (1,024 by default) and ``max_cost``. Calls
            that are given the same ``account=qkern.Account()`` share one budget.

    >>> from qkern import Circuit
    >>> run(Circuit(3).add("x", 0).add("cx", 0, 2), shots=100)[0]
    {'101': 100}
    """
    return _Call(circuit, {"X": X, "measure": measure}, optimize, options).result()


@refuses_too_large
def expectations(
    circuit: Any, observables: Any = None, X: Any = None, *, optimize: bool = False, **options: Any
) -> Any:
    """An ``Estimate`` with the ``values`` of observables and their standard ``errors``, as ``[row, observable]``.

    Values are exact where the back end is a noiseless simulator and ``shots`` is ``None``, and are mitigated on a noisy
    one. Pauli strings that agree on every qubit that they share are measured by one circuit.

    Args:
        circuit: As for ``run``.
        observables: A list of Pauli strings such as ``"X0 Z2"``, and of dicts from such strings to their weights. Or
            ``"local"`` for X, Y and Z on each qubit, or ``"pairs"`` for those and their products on neighbours.
        X: One row of features for each run, or ``None`` for a circuit with no parameters.
        optimize: As for ``run``.
        options: Any of ``RunOptions``. ``shots`` is for each circuit.

    >>> from qkern import Circuit
    >>> bell = Circuit(2).add("h", 0).add("cx", 0, 1)
    >>> expectations(bell, ["X0 X1", {"Y0 Y1": 0.5, "Z1": 2}]).values.round(3)
    array([[ 1. , -0.5]])
    """
    arguments = {"observables": () if observables is None else observables, "X": X}
    return _Call(circuit, arguments, optimize, options).result()


@refuses_too_large
def plan(
    circuit: Any,
    observables: Any = None,
    X: Any = None,
    *,
    measure: Sequence[int] | None = None,
    optimize: bool = False,
    **options: Any,
) -> Plan:
    """What ``expectations`` would run or, with no observables, what ``run`` would. Nothing is run.

    >>> from qkern import Circuit
    >>> plan(Circuit(2).add("h", 0).add("cx", 0, 1), ["Z0", "Z0 Z1", "X0 X1"], shots=100).circuits
    2
    """
    return _Call(circuit, {"observables": observables, "X": X, "measure": measure}, optimize, options).plan()


@refuses_too_large
def submit(
    circuit: Any,
    observables: Any = None,
    X: Any = None,
    *,
    measure: Sequence[int] | None = None,
    optimize: bool = False,
    **options: Any,
) -> Submission:
    """Send the jobs of ``expectations`` or, with no observables, of ``run``, and return without waiting for them.

    The same call, from any process that has the same journal, finds the same jobs and sends nothing twice.

    >>> from qkern import Circuit
    >>> job = submit(Circuit(1).add("x", 0), shots=10)
    >>> job.status() == "done", job.result()[0]
    (True, {'1': 10})
    """
    return _Call(circuit, {"observables": observables, "X": X, "measure": measure}, optimize, options).submit()


class _Call:
    """One circuit or a list of them, in groups that each run as the rows of one template."""

    def __init__(self, given: Any, arguments: dict[str, Any], optimize: bool, options: dict[str, Any]) -> None:
        if not isinstance(account := options.pop("account", None), Account | None):
            raise TypeError("account must be a qkern.Account(); the name of a provider's account goes to get_backend")
        if unknown := options.keys() - _OPTIONS:
            raise TypeError(f"there is no option {min(unknown)!r}; the options are {', '.join(_OPTIONS)}")
        method_named(options.get("mitigation"))
        self._executor = Executor(RunOptions(**options), Session(account) if account else None)
        self._is_list = type(given) in (list, tuple)
        self._alike: defaultdict[tuple[Counting | Estimating, Any, Hashable], list[Member]] = defaultdict(list)
        for position, entry in enumerate(entries := given if self._is_list else [{"circuit": given}]):
            try:
                own = arguments | (entry if isinstance(entry, dict) else {"circuit": entry})
                settings = {name: own.pop(name) for name in _OWN_OPTIONS if name in own}
                if own.keys() != {"circuit", *arguments}:
                    keys = ", ".join([*arguments, *_OWN_OPTIONS])
                    raise TypeError(f"a dict must have the key circuit, and may have {keys}; not {', '.join(entry)}")
                readout, template, angles, shots = prepared(self._executor, optimize, **own)
                if shots and self._executor.options.shots is None and "shots" not in settings:
                    if len(shots) > 1:
                        raise ValueError(
                            f"the circuit asks for a shot vector of {len(shots)} runs; give it, or the call, one number"
                        )
                    settings["shots"] = shots[0]
            except Exception as error:
                if self._is_list:
                    error.add_note(f"This is about circuit {position} of the list.")
                raise
            kind = readout, tuple(sorted(settings.items())), len(entries) > 1 and structure(template)
            self._alike[kind].append(Member(position, template, angles))

    def plan(self) -> Plan:
        return _total(self._works({}))

    def result(self) -> Any:
        if self._is_list:
            return self.submit(wait=True).result()
        ((_, _, work),) = self._executor.settled(self._affordable_works)
        return work.result()

    def submit(self, *, wait: bool = False) -> Submission:
        works = self._executor.settled(self._affordable_works)

        def in_given_order(results: list[Any]) -> Any:
            found: dict[int, Any] = {}
            for (readout, members, _), result in zip(works, results, strict=True):
                parts = readout.split(result, np.cumsum([0, *(len(member.angles) for member in members)]))
                found.update(zip((member.position for member in members), parts, strict=True))
            return [found[position] for position in range(len(found))]

        calls = [work.result for _, _, work in works]
        return Submission(*calls, combine=in_given_order, wait=wait) if self._is_list else Submission(*calls)

    def _works(self, choices: dict[str, Any]) -> list[_GroupWork]:
        shared, works = self._executor, list[_GroupWork]()
        for (readout, settings, _), members in self._alike.items():
            options = replace(shared.options, backend=shared.backend, **dict(settings)) if settings else shared.options
            for group in grouped(Executor(options, shared.session), readout, members, choices):
                executor = Executor(options, shared.session)
                if works:  # equal rows of different circuits would otherwise draw the same shot noise
                    executor.seed = as_seed(executor.seed, len(works))
                works.append((readout, group.members, readout.work(executor, *group.merged())))
        return works

    def _affordable_works(self, choices: dict[str, Any]) -> list[_GroupWork]:
        """The budget accepts or refuses all groups together, and before the journal keeps any choice for them."""
        works = self._works(choices)
        if choices or (len(works) > 1 and self._executor.is_recorded):
            self._executor.require_budget(_total(works))
        return works


def _total(works: list[_GroupWork]) -> Plan:
    return sum((work.plan() for _, _, work in works), Plan())
