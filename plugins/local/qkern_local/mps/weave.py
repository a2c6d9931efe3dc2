"""Site tensors straight from a network, with no linear algebra.

Only entries that can be nonzero are computed, and sites that differ only in their angle columns are computed together.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import Any

import numpy as np

from qkern.ir.arrays import Complexes, Floats, Ints
from qkern.numerics.trigonometry import turns
from qkern_local.mps.network import Action, Network, Series

_Entry = tuple[int, int, int, int]  # left bond, output, input, right bond
_Factor = Callable[[Series, int], Any]


@dataclass(frozen=True, eq=False)
class Pattern:
    """The shape of a site tensor of a state, and its entries ``(left bond, qubit value, right bond)`` that are kept."""

    left: int
    right: int
    entries: tuple[tuple[int, int, int], ...]


@dataclass(frozen=True)
class _Recipe:
    """A site's steps as ``(action, angle, channel)`` and its cuts, with angles and channels numbered within it."""

    steps: tuple[tuple[Action, int, int | None], ...]
    left: tuple[int, ...]
    right: tuple[int, ...]
    inputs: int

    @cached_property
    def entries(self) -> list[_Entry]:
        return list(self.multiply_out(lambda series, angle: 1))

    @cached_property
    def pattern(self) -> Pattern:
        return Pattern(1 << len(self.left), 1 << len(self.right), tuple((a, s, b) for a, s, _, b in self.entries))

    def multiply_out(self, factor: _Factor) -> dict[_Entry, Any]:
        # The keys are the channels that are 1, as a mask, then the output and the input.
        values: dict[tuple[int, int, int], Any] = {(0, bit, bit): 1 for bit in range(self.inputs)}
        opened = 0
        for action, angle, channel in self.steps:
            bit = 0 if channel is None else 1 << channel
            before, values = values, {}
            for (value, row, column), series in action.entries.items():
                scale = factor(series, angle)
                for (mask, output, source), old in before.items():
                    if output == column and (not opened & bit or mask & bit == value * bit):
                        key, term = (mask | value * bit, row, source), old if series == ((0, 1),) else scale * old
                        values[key] = values[key] + term if key in values else term
            opened |= bit
        passing = [sum(bits) for bits in product(*[(0, 1 << c) for c in self.left if not opened >> c & 1])]
        return {
            (_index(mask | more, self.left), output, source, _index(mask | more, self.right)): value
            for (mask, output, source), value in values.items()
            for more in passing
        }


@dataclass(frozen=True)
class Group:
    """Sites with one recipe; ``slots[k, i]`` is the column of the ``k``-th angle of ``sites[i]``."""

    recipe: _Recipe
    sites: Ints
    slots: Ints

    def values(self, columns: Floats) -> list[Any]:
        """Each entry as a number or an array ``(..., sites, rows)``, from angles of shape ``(..., slots, rows)``."""

        @cache
        def phase(level: float, angle: int) -> Any:
            if level < 0:
                return phase(-level, angle).conj()
            return turns(-0.25 * level * columns.take(self.slots[angle], axis=-2))

        @cache
        def factor(series: Series, angle: int) -> Any:
            first, *rest = (scale * phase(level, angle) if level else scale for level, scale in series)
            return sum(rest, first)

        return list(self.recipe.multiply_out(factor).values())


class Weave:
    """A network as a state made from ``|0...0>``, or with ``operator`` as a matrix product operator."""

    def __init__(self, network: Network, *, operator: bool = False) -> None:
        members: defaultdict[_Recipe, list[list[int]]] = defaultdict(list)
        for site, steps in enumerate(network.steps):
            left, right = network.cuts[site : site + 2]
            if operator and not (steps or left):
                continue
            channels = {channel: number for number, channel in enumerate(sorted({*left, *right}))}
            slots: dict[int, int] = {}
            local = tuple(
                (
                    action,
                    0 if slot is None else slots.setdefault(slot, len(slots)),
                    None if channel is None else channels[channel],
                )
                for action, slot, channel in steps
            )
            recipe = _Recipe(local, tuple(channels[c] for c in left), tuple(channels[c] for c in right), 1 + operator)
            members[recipe].append([site, *slots])
        tables = {recipe: np.array(rows).T for recipe, rows in members.items()}
        self.groups = [Group(recipe, table[0], table[1:]) for recipe, table in tables.items()]
        self.bonds = [1 << len(cut) for cut in network.cuts]

    @cached_property
    def patterns(self) -> tuple[Pattern, ...]:
        """The pattern of each site of a state."""
        found = {site: group.recipe.pattern for group in self.groups for site in group.sites.tolist()}
        return tuple(found[site] for site in range(len(found)))

    def tensors(self, angles: Floats) -> dict[int, Complexes]:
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


def _index(mask: int, channels: tuple[int, ...]) -> int:
    return sum((mask >> channel & 1) << place for place, channel in enumerate(channels))
