"""Overlaps of states with small bonds on a GPU: one thread for each pair, with its environment in registers.

Registers cannot be indexed, so the lists of products are written out as the Python source of a kernel, with one branch
for each kind of site. The source holds only names and integers from those lists.
"""

import linecache
import math
from collections.abc import Iterator
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from qkern.ir.arrays import Floats, Ints
from qkern.numerics.threads import slices
from qkern.progress import report_progress
from qkern_local import gpu
from qkern_local.mps.packed import Packed, contraction_of
from qkern_local.mps.tensors import LANES, STRIDE, Pattern, SiteTensors

# A kernel with more products than this compiles slowly, and its environments no longer fit in registers.
_MOST_PRODUCTS = 1000
_MOST_ROWS = 8192

_KERNEL = """
def contract(kets, bras, block_length, sites, symmetric, out):
    top, left = np.int32(jit.blockIdx.y), np.int32(jit.blockIdx.x)
    for pair in range(np.int32(jit.threadIdx.x), {lanes} * {lanes}, np.int32(jit.blockDim.x)):
        row, column = pair // {lanes}, pair % {lanes}
        i, j = top * {lanes} + row, left * {lanes} + column
        if i >= out.shape[0] or j >= out.shape[1] or (symmetric and i > j):
            continue
        {environment}
        for site in range(np.int32(len(sites))):
            kind = sites[site, 0]
            ket = top * block_length + row + sites[site, 1]
            bra = left * block_length + column + sites[site, 2]
            {branches}
        out[i, j] = min(e0r * e0r + e0i * e0i, np.float64(1))
        if symmetric:
            out[j, i] = out[i, j]
"""
# Written in real arithmetic, each product takes four fused multiply-adds. The bra's entries are conjugated.
_PRODUCTS = (
    {"r": "e{0}r * k{1}r - e{0}i * k{1}i", "i": "e{0}r * k{1}i + e{0}i * k{1}r"},
    {"r": "h{0}r * b{1}r + h{0}i * b{1}i", "i": "h{0}i * b{1}r - h{0}r * b{1}i"},
)


def suits(patterns: tuple[Pattern, ...]) -> bool:
    """Whether the overlaps of states with these patterns can run on the GPU."""
    return len(contraction_of(patterns, patterns).terms) <= 2 * _MOST_PRODUCTS


def overlaps(direct: SiteTensors, left: Floats, right: Floats | None, memory_limit: int) -> Floats:
    """The squared overlaps, for site tensors that pass ``suits``. The states are built on the device too."""
    xp, (kernel, sites) = gpu.namespace(), _compiled(direct.patterns)
    others, sites, done = left if right is None else right, gpu.upload(sites), 0
    result = np.empty((len(left), len(others)))
    step = min(_MOST_ROWS, math.isqrt(memory_limit // 64), memory_limit // (128 * int(direct.offsets[-1])))
    for rows in slices(len(left), step):
        kets = Packed.from_angles(direct, left[rows], on_gpu=True)
        for columns in slices(len(others), step, rows.start if right is None else 0):
            diagonal = right is None and columns == rows
            bras = kets if diagonal else Packed.from_angles(direct, others[columns], on_gpu=True)
            block, block_length = xp.empty((len(kets), len(bras))), np.int64(kets.values[0].size)
            arguments = kets.values.ravel(), bras.values.ravel(), block_length, sites, diagonal, block
            kernel((len(bras.values), len(kets.values)), (LANES * LANES,), arguments)
            done += gpu.fetch(block, result[rows, columns]).size
            if right is None and not diagonal:
                done += gpu.fetch(block.T, result[columns, rows]).size
            report_progress("overlaps", done, result.size)
    return result


def kernel_source(patterns: tuple[Pattern, ...]) -> tuple[str, Ints]:
    """The kernel's source, and for each site its branch and where its entries start in a ket and in a bra."""
    contraction = contraction_of(patterns, patterns)
    sites = contraction.stages.reshape(-1, 2, 4)
    kinds, chosen = np.unique(sites[:, :, 1:], axis=0, return_inverse=True)
    lines = []
    for number, stages in enumerate(kinds.tolist()):
        lines.append(f"{'elif' if number else 'if'} kind == {number}:")
        for side, (start, sums, length) in enumerate(stages):
            terms = contraction.terms[start : start + 2 * sums * length].reshape(sums, length, 2) // STRIDE
            lines += [f"    {line}" for line in _stage_lines(terms.tolist(), side)]
    entries = [f"e{entry}{part}" for entry in range(kinds[:, 1, 1].max()) for part in "ri"]
    environment = "; ".join(f"{name} = np.float64({int(name == 'e0r')})" for name in entries)
    source = _KERNEL.format(lanes=LANES, environment=environment, branches="\n            ".join(lines))
    return source, np.column_stack([chosen.ravel(), sites[:, :, 0]]).astype(np.int32)


def _stage_lines(sums: list[list[list[int]]], side: int) -> Iterator[str]:
    """The ket's stage takes the environment ``e`` to ``h``, and the bra's takes that back. Input 0 is padding."""
    name, target = ("ket", "bra")[side], "he"[side]
    for entry in sorted({y for terms in sums for x, y in terms if x}):
        for part, offset in ("r", 0), ("i", LANES):
            yield f"{name[0]}{entry}{part} = {name}s[{name} + {entry * STRIDE + offset}]"
    for number, terms in enumerate(sums):
        for part, form in _PRODUCTS[side].items():
            yield f"{target}{number}{part} = {' + '.join(form.format(x - 1, y) for x, y in terms if x)}"


@lru_cache(maxsize=16)
def _compiled(patterns: tuple[Pattern, ...]) -> tuple[Any, Ints]:
    source, sites = kernel_source(patterns)
    # CuPy reads a kernel's source with ``inspect``, which finds it in the line cache.
    name = f"<qkern kernel {hash(source)}>"
    scope: dict[str, Any] = {"np": np, "jit": import_module("cupyx.jit")}
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), scope)
    return gpu.rawkernel(scope["contract"]), sites
