"""The site tensors of a shallow circuit, found by multiplying out each site's steps, with no QR or SVD.

Only entries that can be nonzero are computed, and sites that differ only in their angle columns are computed together.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from qkern.ir.arrays import Complexes, Floats, Ints
from qkern.numerics.trigonometry import turns
from qkern_local.mps.network import Action, Network, Series

LANES = 16
"""The rows in a block of packed states. Each takes one lane of the CPU's vector registers."""
STRIDE = 2 * LANES
"""The numbers that one entry takes in a block: its real parts, then its imaginary parts."""
KETS = 8
"""How many kets are contracted with a site of the bras while that site is in the cache. It divides ``LANES``."""

_Entry = tuple[int, int, int, int]  # left bond, output, input, right bond
# An entry while the steps are multiplied: the values of the bond bits met so far as a mask, then output and input.
_Key = tuple[int, int, int]
_Factor = Callable[[Series, int], Any]
_ONE: Series = ((0, 1),)


@dataclass(frozen=True, eq=False)
class Pattern:
    """The shape of a site tensor of a state, and its entries ``(left bond, qubit value, right bond)`` that are kept."""

    left: int
    right: int
    entries: tuple[tuple[int, int, int], ...]


@dataclass(frozen=True)
class _Recipe:
    """A site's steps as ``(action, angle, bond bit)`` and its cuts, with angles and bond bits numbered within it."""

    steps: tuple[tuple[Action, int, int | None], ...]
    left: tuple[int, ...]
    right: tuple[int, ...]
    inputs: int

    @property
    def entries(self) -> list[_Entry]:
        return list(self._products[1])

    @cached_property
    def pattern(self) -> Pattern:
        return Pattern(1 << len(self.left), 1 << len(self.right), tuple((a, s, b) for a, s, _, b in self.entries))

    def multiply_out(self, factor: _Factor) -> list[Any]:
        """The value of each entry."""
        values = deque(self._partial_products(factor), maxlen=1)[0]
        return [values[key] for key in self._products[1].values()]

    def pull_back(self, factor: _Factor, weights: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        """Terms of the derivative of ``sum(weights * entries)``, each with the angle that it belongs to."""
        steps, keys = self._products
        adjoints: defaultdict[_Key, Any] = defaultdict(int)
        for key, weight in zip(keys.values(), weights, strict=True):
            adjoints[key] += weight
        for (angle, products), values in reversed(list(zip(steps, self._partial_products(factor), strict=False))):
            after, adjoints = adjoints, defaultdict(int)
            by_series: defaultdict[Series, Any] = defaultdict(int)
            for series, old, new in products:
                adjoints[old] += after[new] if series == _ONE else factor(series, angle) * after[new]
                if any(level for level, _ in series):
                    by_series[series] += after[new] * values[old]
            for series, adjoint in by_series.items():
                yield angle, adjoint * factor(tuple((level, -0.5j * level * a) for level, a in series if level), angle)

    def _partial_products(self, factor: _Factor) -> Iterator[dict[_Key, Any]]:
        """The values before each step, and after the last."""
        values: dict[_Key, Any] = {(0, bit, bit): 1 for bit in range(self.inputs)}
        yield values
        for angle, products in self._products[0]:
            before, values = values, {}
            for series, old, new in products:
                term = before[old] if series == _ONE else factor(series, angle) * before[old]
                values[new] = values[new] + term if new in values else term
            yield values

    @cached_property
    def _products(self) -> tuple[list[tuple[int, list[tuple[Series, _Key, _Key]]]], dict[_Entry, _Key]]:
        """The sparse matrix products that give the site tensor.

        Returns:
            For each step, its angle and its terms ``(series, old, new)``, which mean ``new += series * old``. Then, for
            each entry of the site tensor, the key of its value after the last step.
        """
        keys, opened, steps = [(0, bit, bit) for bit in range(self.inputs)], 0, []
        for action, angle, bond_bit in self.steps:
            bit = 0 if bond_bit is None else 1 << bond_bit
            products = [
                (series, (mask, output, source), (mask | value * bit, row, source))
                for (value, row, column), series in action.entries.items()
                for mask, output, source in keys
                if output == column and (not opened & bit or mask & bit == value * bit)
            ]
            steps.append((angle, products))
            keys, opened = list(dict.fromkeys(new for _, _, new in products)), opened | bit
        passing = [sum(bits) for bits in product(*[(0, 1 << c) for c in self.left if not opened >> c & 1])]
        return steps, {
            (_index(mask | more, self.left), output, source, _index(mask | more, self.right)): (mask, output, source)
            for mask, output, source in keys
            for more in passing
        }


@dataclass(frozen=True)
class Group:
    """Sites that differ only in their angle columns. Angle ``k`` of ``sites[i]`` is column ``slots[k, i]``."""

    recipe: _Recipe
    sites: Ints
    slots: Ints

    def values(self, columns: Floats) -> list[Any]:
        """Each entry as a number or an array ``(..., sites, rows)``, from angles of shape ``(..., slots, rows)``."""
        return self.recipe.multiply_out(self.factors(columns))

    def factors(self, columns: Floats) -> _Factor:
        """Gives the value of a series at one of the sites' angles, and computes each only once."""
        phases: dict[tuple[float, int], Any] = {}
        values: dict[tuple[Series, int], Any] = {}

        def phase(level: float, angle: int) -> Any:
            if (key := (abs(level), angle)) not in phases:
                phases[key] = turns(-0.25 * abs(level) * columns.take(self.slots[angle], axis=-2))
            return phases[key] if level > 0 else phases[key].conj()

        def factor(series: Series, angle: int) -> Any:
            if (series, angle) not in values:
                first, *rest = (scale * phase(level, angle) if level else scale for level, scale in series)
                values[series, angle] = sum(rest, first)
            return values[series, angle]

        return factor


class SiteTensors:
    """A network as a state made from ``|0...0>``, or with ``operator`` as a matrix product operator."""

    def __init__(self, network: Network, *, operator: bool = False) -> None:
        members: defaultdict[_Recipe, list[list[int]]] = defaultdict(list)
        for site, steps in enumerate(network.steps):
            left, right = network.cuts[site : site + 2]
            if operator and not (steps or left):
                continue
            bond_bits = {bond_bit: number for number, bond_bit in enumerate(sorted({*left, *right}))}
            slots: dict[int, int] = {}
            local = []
            for action, slot, bond_bit in steps:
                angle = 0 if slot is None else slots.setdefault(slot, len(slots))
                local.append((action, angle, None if bond_bit is None else bond_bits[bond_bit]))
            left_bits, right_bits = (tuple(bond_bits[bond_bit] for bond_bit in cut) for cut in (left, right))
            recipe = _Recipe(tuple(local), left_bits, right_bits, inputs=1 + operator)
            members[recipe].append([site, *slots])
        tables = {recipe: np.array(rows).T for recipe, rows in members.items()}
        self.groups = [Group(recipe, table[0], table[1:]) for recipe, table in tables.items()]
        self.bonds = [1 << len(cut) for cut in network.cuts]

    @cached_property
    def patterns(self) -> tuple[Pattern, ...]:
        """The pattern of each site of a state."""
        found = {site: group.recipe.pattern for group in self.groups for site in group.sites.tolist()}
        return tuple(found[site] for site in range(len(found)))

    def evaluate(self, angles: Floats) -> dict[int, Complexes]:
        """By site, the dense tensors of shape ``(rows, left bond, output, input, right bond)``."""
        tensors: dict[int, Complexes] = {}
        for group in self.groups:
            recipe = group.recipe
            shape = len(group.sites), len(angles), 1 << len(recipe.left), 2, recipe.inputs, 1 << len(recipe.right)
            stack = np.zeros(shape, dtype=complex)
            for entry, value in zip(recipe.entries, group.values(angles.T), strict=True):
                stack[:, :, *entry] = value
            tensors.update(zip(group.sites.tolist(), stack, strict=True))
        return tensors

    @cached_property
    def offsets(self) -> Ints:
        """Where each site starts, and the last ends, when a state's entries are listed in the order of ``patterns``."""
        return offsets_of(self.patterns)

    def pull_back(self, angles: Floats, weights: Complexes) -> Floats:
        """The gradient in ``angles`` of ``2 Re sum(weights * entries)``, with ``weights`` shaped (entries, rows)."""
        columns, gradient = np.ascontiguousarray(angles.T), np.zeros(angles.shape[::-1])
        for group in self.groups:
            by_entry = [weights[self.offsets[group.sites] + number] for number in range(len(group.recipe.entries))]
            by_angle = np.zeros((*group.slots.shape, len(angles)))
            for angle, term in group.recipe.pull_back(group.factors(columns), by_entry):
                by_angle[angle] += np.real(term)
            np.add.at(gradient, group.slots, 2 * by_angle)
        return gradient.T


def offsets_of(patterns: tuple[Pattern, ...]) -> Ints:
    """The running total of the entries of some sites, from 0."""
    return np.cumsum([0, *(len(pattern.entries) for pattern in patterns)])


def _index(mask: int, bond_bits: tuple[int, ...]) -> int:
    return sum((mask >> bond_bit & 1) << place for place, bond_bit in enumerate(bond_bits))
