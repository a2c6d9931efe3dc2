"""Spending a shot budget on the entries of a Gram matrix that a support vector machine is sensitive to.

To first order, noise in entry ``(i, j)`` moves the decision function only if one of the two samples lies on the
margin, and then in proportion to the other's dual coefficient. Shots follow that sensitivity times the entry's
standard deviation (Neyman's allocation). Which samples matter is itself uncertain, so it is averaged over machines
fitted to matrices drawn within the error bars, and estimated again after each round.
"""

import math
import secrets
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone

from qkern.ir.arrays import Floats, Ints
from qkern.mitigation import Estimate
from qkern.primitives.submission import in_rounds
from qkern.runtime import Plan
from qkern.validation import count

FitDuals = Callable[[Floats, Floats], Floats]

_PILOT_SHARE = 0.1
_LEAST_PILOT_SHOTS = 4
_ROUNDS = 3
_MACHINES = 8
_LEAST_INFLUENCE = 0.005


@in_rounds("adaptive shots choose each round from the counts of the last")
def measure_adaptively(kernel: Any, X: Any, budget: int, fit_duals: FitDuals) -> Estimate:
    """A fidelity kernel's matrix of ``X`` from at most ``budget`` shots, counting those that a journal holds.

    ``fit_duals(gram, row_weights)`` repairs a matrix and returns a row of signed coefficients for each machine.
    """
    if kernel.is_exact:
        raise ValueError("shot_budget needs a kernel that takes shots, but this one is exact; give it shots=1024")
    matrix, target = kernel.measurement(*kernel.angles(X)), kernel.opened_backend().target
    size, least = count(X), target.limits.min_shots
    pilot = np.full((size, size), max(least, _LEAST_PILOT_SHOTS, int(2 * _PILOT_SHARE * budget / size**2)))

    def entry_shots(shots: Ints) -> int:
        """On a noisy device the diagonal is measured too."""
        return int(np.triu(shots, 0 if target.noisy else 1).sum())

    fresh = clone(kernel).set_params(trial=secrets.token_hex()).plan(X) if target.noisy else Plan(shots=1)
    overhead = fresh.shots / (fresh.shots - fresh.mitigation_shots)

    def cost(shots: Ints) -> int:
        return math.ceil(overhead * entry_shots(shots))

    if (needed := max(cost(pilot), matrix.plan(pilot).shots)) > budget:
        raise ValueError(f"shot_budget={budget:_} is too small for {size} rows: the pilot round needs {needed:_}")
    start, rng = kernel.usage.shots, np.random.default_rng(0)
    estimate: Estimate = matrix.estimate(pilot)
    for rounds_left in range(_ROUNDS, 0, -1):
        held = np.maximum(estimate.shots, 1)
        if budget - cost(held) < (rounds_left - 0.5) / _ROUNDS * (budget - cost(pilot)):
            continue  # the journal holds this round from an earlier call
        demand = _neyman_weights(estimate, fit_duals, rng)
        more = (budget - max(cost(held), kernel.usage.shots - start)) // rounds_left
        wanted = _allocate(held, demand, least, cost, cost(held) + more)
        # Reference circuits take a larger share of a small round, so shrink it until its plan fits the budget.
        while more > 0 and target.noisy and kernel.usage.shots - start + matrix.plan(wanted).shots > budget:
            more = more * 4 // 5
            wanted = _allocate(held, demand, least, cost, cost(held) + more)
        estimate = matrix.estimate(wanted) if more > 0 else estimate
    return estimate


def row_weights(estimate: Estimate) -> Floats:
    """The square root of each row's shots, as weights that make the repair change well-measured rows least."""
    return np.asarray(np.sqrt(np.maximum(estimate.shots.sum(axis=1), 1)))


def _neyman_weights(estimate: Estimate, fit_duals: FitDuals, rng: np.random.Generator) -> Floats:
    """Each entry's sensitivity times its standard deviation, to which its shots should be proportional."""
    weights = row_weights(estimate)
    noises = (np.triu(rng.normal(0, estimate.errors), 1) for _ in range(_MACHINES))
    duals = np.abs([fit_duals(estimate.values + noise + noise.T, weights) for noise in noises])
    duals /= np.maximum(duals.max(axis=(0, 2), keepdims=True), 1e-300)
    free = ((duals > 0) & (duals < 0.999)).mean(axis=0)
    on_margin = np.maximum(free, np.minimum(1, 2 * duals.std(axis=0))) + _LEAST_INFLUENCE
    influence = on_margin.T @ ((duals**2).mean(axis=0) + _LEAST_INFLUENCE)
    sensitivity = np.sqrt(influence + influence.T)
    demand = sensitivity * estimate.errors * np.sqrt(estimate.shots)
    return np.asarray(demand)


def _allocate(held: Ints, demand: Floats, least: int, cost: Callable[[Ints], int], allowed: int) -> Ints:
    """Each entry's total shots, in proportion to ``demand`` and costing at most ``allowed``, found by bisection."""

    def totals(level: float) -> Ints:
        more = np.maximum(level * demand - held, 0.5)
        # A job has one shot count, so top-ups come in few sizes: two for each doubling.
        sized = np.floor(2 ** (np.floor(2 * np.log2(more)) / 2)).astype(np.int64)
        return np.asarray(held + np.where(sized >= least, sized, 0))

    low, high = 1e-3, 2 * allowed / demand.mean()
    for _ in range(24):
        middle = np.sqrt(low * high)
        low, high = (middle, high) if cost(totals(middle)) <= allowed else (low, middle)
    return totals(low)
