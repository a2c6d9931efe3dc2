"""Overlaps of states with small bonds on a GPU: one thread for each pair, with its environment in registers.

Registers cannot be indexed, so the lists of products are written out as the source of a Numba CUDA kernel, with one
branch for each kind of site. The source holds only names and integers from those lists.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from qkern.ir.arrays import Floats, Ints
from qkern_local.gpu import open_cuda
from qkern_local.mps.contraction import LANES, STRIDE, contraction_of
from qkern_local.mps.packed import Packed
from qkern_local.mps.tensors import Pattern

# A kernel with more products than this compiles slowly, and its environments no longer fit in registers.
_MOST_PRODUCTS = 1000

_KERNEL = """
def contract(kets, bras, sites, symmetric, out):
    top, left, row, column = cuda.blockIdx.y, cuda.blockIdx.x, cuda.threadIdx.y, cuda.threadIdx.x
    i, j = top * {lanes} + row, left * {lanes} + column
    if i >= out.shape[0] or j >= out.shape[1] or (symmetric and i > j):
        return
    {environment} = 0.0
    e0r = 1.0
    for site in range(sites.shape[0]):
        kind, ket, bra = sites[site, 0], sites[site, 1], sites[site, 2]
        {branches}
    value = min(e0r * e0r + e0i * e0i, 1.0)
    out[i, j] = value
    if symmetric:
        out[j, i] = value
"""
_LOADS = (
    "k{0}r, k{0}i = kets[top, ket + {0}, 0, row], kets[top, ket + {0}, 1, row]",
    "b{0}r, b{0}i = bras[left, bra + {0}, 0, column], -bras[left, bra + {0}, 1, column]",
)
# Written in real arithmetic, each product takes four fused multiply-adds.
_PARTS = {"r": "{0}r * {1}r - {0}i * {1}i", "i": "{0}r * {1}i + {0}i * {1}r"}

_uploaded: WeakKeyDictionary[Packed, Any] = WeakKeyDictionary()


def suits(patterns: tuple[Pattern, ...]) -> bool:
    """Whether the overlaps of states with these patterns can run on the GPU."""
    return len(contraction_of(patterns, patterns).terms) <= 2 * _MOST_PRODUCTS


def overlaps(kets: Packed, bras: Packed) -> Floats:
    """As ``Packed.overlaps``, for states whose patterns are the same and pass ``suits``."""
    cuda, (kernel, sites) = open_cuda(), _compiled(kets.patterns)
    for side in kets, bras:
        if side not in _uploaded:
            _uploaded[side] = cuda.to_device(side.values)
    out = cuda.device_array((len(kets), len(bras)), dtype=np.float64)
    kernel[(len(bras.values), len(kets.values)), (LANES, LANES)](
        _uploaded[kets], _uploaded[bras], sites, kets is bras, out
    )
    return np.asarray(out.copy_to_host())


def kernel_source(patterns: tuple[Pattern, ...]) -> tuple[str, Ints]:
    """The kernel's source, and for each site its branch and where its entries start in a ket and in a bra."""
    contraction = contraction_of(patterns, patterns)
    kinds, chosen = np.unique(contraction.sites[:, :, 1:], axis=0, return_inverse=True)
    lines = []
    for number, stages in enumerate(kinds.tolist()):
        lines.append(f"{'elif' if number else 'if'} kind == {number}:")
        for side, (start, sums, length) in enumerate(stages):
            terms = contraction.terms[start : start + 2 * sums * length].reshape(sums, length, 2) // STRIDE
            lines += [f"    {line}" for line in _stage_lines(terms.tolist(), side)]
    environment = " = ".join(f"e{entry}{part}" for entry in range(kinds[:, 1, 1].max()) for part in _PARTS)
    source = _KERNEL.format(lanes=LANES, environment=environment, branches="\n        ".join(lines))
    return source, np.column_stack([chosen.ravel(), contraction.sites[:, :, 0] // STRIDE]).astype(np.int32)


def _stage_lines(sums: list[list[list[int]]], side: int) -> Iterator[str]:
    """The ket's stage takes the environment ``e`` to ``h``, and the bra's takes that back. Input 0 is padding."""
    source, factor, target = ("ekh", "hbe")[side]
    yield from map(_LOADS[side].format, sorted({y for terms in sums for x, y in terms if x}))
    for number, terms in enumerate(sums):
        for part, form in _PARTS.items():
            products = (form.format(f"{source}{x - 1}", f"{factor}{y}") for x, y in terms if x)
            yield f"{target}{number}{part} = {' + '.join(products)}"


@lru_cache(maxsize=16)
def _compiled(patterns: tuple[Pattern, ...]) -> tuple[Any, Any]:
    cuda, (source, sites) = open_cuda(), kernel_source(patterns)
    namespace = {"cuda": cuda, "__name__": __name__}
    exec(source, namespace)
    return cuda.jit(namespace["contract"]), cuda.to_device(sites)
