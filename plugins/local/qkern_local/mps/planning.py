"""How the engine runs a template: the order of its qubits, how it builds the states, and the time that takes."""

import math
from functools import lru_cache

import numpy as np

from qkern.backend import Task
from qkern.ir import Circuit, Template
from qkern.ir.arrays import Floats, Ints
from qkern.numerics.threads import shared
from qkern_local.mps.chain import MOST_GATES_KEPT, site_seconds
from qkern_local.mps.network import Network, elementary, networks, without_fixed_ending
from qkern_local.mps.observables import observables
from qkern_local.mps.packed import GRADIENT_FACTOR, SECONDS_PER_ENTRY, contraction_of
from qkern_local.mps.tensors import LANES, SiteTensors
from qkern_local.survey import is_deep_logic, linked_pairs

# Past these, compressing as the circuit goes is the better way.
_DIRECT_BOND_BITS = 5
_DIRECT_GATES_PER_QUBIT = 500
# Against one core, a GPU takes this many times longer for the fixed costs, and this many times less for the rest.
_GPU_OVERHEAD = 8
_GPU_SPEEDUP = 300


def bond_limit(width: int) -> int:
    """The largest bond that is used unasked. It is lower for long chains, which take longer to reach it."""
    return 128 if width <= 32 else 64


@lru_cache(maxsize=32)
def arranged(template: Template) -> tuple[Template, tuple[int, ...]]:
    """The template and each qubit's site: as given, or in reverse Cuthill-McKee order if that is cheaper."""
    width, links = template.num_qubits, np.array(list(linked_pairs(template.circuit))).reshape(-1, 2)
    given = template, tuple(range(width))
    if (np.diff(links) == 1).all():
        return given
    from scipy.sparse import coo_array, csgraph

    sites = np.argsort(csgraph.reverse_cuthill_mckee(coo_array((np.ones(len(links)), links.T), (width, width)).tocsr()))
    if _worst_cut(sites[links], width) >= _worst_cut(links, width):
        return given

    def per_entry(choice: tuple[Template, tuple[int, ...]]) -> float:
        direct = site_tensors(choice[0], True)
        return contraction_of(direct.patterns, direct.patterns).seconds if direct else math.inf

    closer = Template(Circuit(width, [template.circuit.on(sites.tolist())]), template.num_slots)
    # Links that share a bond bit count once in the site tensors, so fewer links need not be cheaper.
    return min((closer, tuple(sites.tolist())), given, key=per_entry)


def _worst_cut(links: Ints, width: int) -> int:
    """The most links that cross any cut."""
    starts, stops = (np.bincount(ends, minlength=width) for ends in np.sort(links, axis=1).T)
    return int(np.cumsum(starts - stops).max())


@lru_cache(maxsize=32)
def site_tensors(template: Template, for_overlaps: bool) -> SiteTensors | None:
    """The site tensors, if the circuit is shallow enough to multiply them out directly."""
    circuit, width = template.circuit, template.num_qubits
    if circuit.gate_counts().total() > _DIRECT_GATES_PER_QUBIT * width or is_deep_logic(circuit):
        return None
    gates = elementary(template.gates())
    network = Network(width, _DIRECT_BOND_BITS)
    fits = all(map(network.add, without_fixed_ending(gates) if for_overlaps else gates))
    return SiteTensors(network) if fits else None


def row_bytes(direct: SiteTensors, for_overlaps: bool) -> int:
    """The memory of the smallest batch of states: a block of rows for overlaps, and otherwise one row."""
    return int(16 * LANES * direct.offsets[-1] if for_overlaps else 32 * np.dot(direct.bonds[1:], direct.bonds[:-1]))


def seconds(task: Task, direct: SiteTensors | None, max_bond: int | None, on_gpu: bool) -> float:
    """The estimated time of a task. Without ``direct`` it is the worst case, and infinite if that would be refused."""
    (template, sites), rows, width = arranged(task.template), task.rows, task.template.num_qubits
    if direct and task.kind == "overlaps":
        operations = sum(len(group.recipe.pattern.entries) + len(group.recipe.steps) for group in direct.groups)
        fixed, per_row = 5e-5 + 1e-5 * operations, SECONDS_PER_ENTRY * int(direct.offsets[-1])
        per_entry = 5e-9 + contraction_of(direct.patterns, direct.patterns).seconds
        # Entries are padded to whole blocks of LANES, which adds half a block to each row on average.
        contracting = (task.entries + rows * LANES / 2) * per_entry
        if on_gpu:
            return _GPU_OVERHEAD * fixed + (rows * per_row + contracting) / _GPU_SPEEDUP + 1e-9 * task.entries
        total = fixed + rows * per_row + shared(contracting)
        return total * (GRADIENT_FACTOR if task.gradient else 1)
    if direct:
        bonds: Floats = np.array(direct.bonds, dtype=float)
        total = 5e-5 * width + rows * 1e-8 * (bonds**2).sum()
    elif evolved := _evolved_seconds(template, max_bond):
        bonds, fixed, per_row = evolved
        total = fixed + rows * per_row
    else:
        return math.inf
    per_site = site_seconds(bonds[:-1])
    if task.kind == "expectations":
        total += rows * (per_site @ observables(task.paulis, sites).prefixes + 5e-8 * len(task.paulis))
    elif task.kind == "samples":
        outcomes = np.minimum(task.shots, 2.0 ** np.minimum(np.arange(width), 64))
        total += rows * (4 * per_site.sum() + outcomes @ (1.2e-7 + 5e-10 * bonds[:-1] ** 2))
    elif task.kind == "states":
        total += rows * 2.0**width * (5e-9 + 2e-10 * bonds.max())
    return float(total + task.entries * (2e-8 * width + 4e-10 * (bonds**3).sum())) * (4 if task.gradient else 1)


@lru_cache(maxsize=32)
def _evolved_seconds(template: Template, max_bond: int | None) -> tuple[Floats, float, float] | None:
    """The largest bonds that the circuit can reach, and what it then takes for a call and for one row.

    The result is ``None`` as soon as a bond may pass ``bond_limit``, unless there is a ``max_bond``.
    """
    width, circuit = template.num_qubits, template.circuit
    cuts, limit = np.arange(width + 1), math.inf if max_bond else bond_limit(width)
    most = np.minimum(2.0 ** np.minimum(cuts, cuts[::-1]).clip(max=64), max_bond or math.inf)
    if circuit.gate_counts().total() > MOST_GATES_KEPT or is_deep_logic(circuit):
        # It is too long to go through, so every sweep is taken to cross every cut at its largest bond.
        total = (1 + circuit.count_entangling() / len(cuts)) * _sweep_seconds(np.ones(len(cuts)), most)
        return None if most.max() > limit else (most, total[0], total[1])
    bonds, total = np.ones(len(cuts)), np.zeros(2)
    for sweep in networks(template.gates(), width, limit=1):
        crossed = np.array([len(cut) for cut in sweep.cuts])
        if (bonds := np.minimum(bonds * (1 + crossed), most)).max() > limit:
            return None
        total += _sweep_seconds(crossed, bonds)
    return bonds, total[0], total[1]


def _sweep_seconds(crossed: np.ndarray, bonds: Floats) -> Floats:
    """The time that a sweep takes for a call and for one row, given which cuts it crosses and their bonds."""
    return np.array([3e-4 + 1e-4 * crossed.sum(), crossed @ (5e-6 + 2e-7 * bonds**2 + 8e-9 * bonds**3)])
