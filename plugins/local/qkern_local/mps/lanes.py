"""The hot loop: the overlaps of each ket with a block of bras, one bra to each lane of the vector unit.

Sums here have two to a few dozen terms. Numba's loop vectoriser would pass their totals through memory after every
term, so the sum is written in LLVM's vector type, which keeps them in registers on any processor.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from qkern.ir.arrays import Floats, Ints
from qkern_local.mps.contraction import KETS, LANES, STRIDE

# Sums of these lengths, those of the usual maps, get a loop of their own with the terms written out.
_UNROLLED = (2, 4)


@intrinsic(prefer_literal=True)
def _sum_products(typing: Any, bra: Any, table: Any, stage: Any, source: Any, factors: Any, target: Any) -> Any:
    """Run one stage on the memory at three addresses: ``target[1 + s] = sum(source[x] * factors[y])``.

    A ket's factor is one number for all lanes. A bra's is one to each lane, and is conjugated.
    """

    def generate(context: Any, build: Any, signature: Any, arguments: Any) -> None:
        number, word = ir.DoubleType(), ir.IntType(64)
        vector = ir.VectorType(number, LANES)
        terms = build.inttoptr(arguments[1], ir.IntType(32).as_pointer())
        sums, length = cgutils.unpack_tuple(build, arguments[2])
        inputs, scales, outputs = (build.inttoptr(address, number.as_pointer()) for address in arguments[3:])
        multiply_add = cgutils.get_or_insert_function(
            build.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{LANES}f64"
        )

        def parts(base: Any, offset: Any, kind: Any = vector) -> list[Any]:
            places = [build.gep(base, [build.add(offset, word(part))]) for part in (0, LANES)]
            return [build.bitcast(place, kind.as_pointer()) for place in places]

        def spread(value: Any) -> Any:
            first = build.insert_element(vector(None), value, word(0))
            return build.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

        def add_term(totals: list[Any], term: Any) -> list[Any]:
            place = build.shl(term, word(1))
            x, y = (build.zext(build.load(build.gep(terms, [build.add(place, word(k))])), word) for k in (0, 1))
            a, b = (build.load(place, align=8) for place in parts(inputs, x))
            if bra.literal_value:
                c, d = (build.load(place, align=8) for place in parts(scales, y))
                d = build.fneg(d)
            else:
                c, d = (spread(build.load(place)) for place in parts(scales, y, number))
            real, imaginary = build.call(multiply_add, [a, c, totals[0]]), build.call(multiply_add, [b, c, totals[1]])
            return [build.call(multiply_add, [build.fneg(b), d, real]), build.call(multiply_add, [a, d, imaginary])]

        def emit_sums(rounds: Any, unrolled: int) -> None:
            with cgutils.for_range(build, sums) as outer:
                for total in totals:
                    build.store(vector(None), total)
                with cgutils.for_range(build, rounds) as inner:
                    first = build.mul(build.add(build.mul(outer.index, rounds), inner.index), word(unrolled))
                    values = [build.load(total) for total in totals]
                    for term in range(unrolled):
                        values = add_term(values, build.add(first, word(term)))
                    for value, total in zip(values, totals, strict=True):
                        build.store(value, total)
                places = parts(outputs, build.mul(build.add(outer.index, word(1)), word(STRIDE)))
                for total, place in zip(totals, places, strict=True):
                    build.store(build.load(total), place, align=8)

        totals = [cgutils.alloca_once(build, vector) for _ in range(2)]
        general, end = build.append_basic_block(), build.append_basic_block()
        switch = build.switch(length, general)
        for case in (*_UNROLLED, None):
            build.position_at_end(build.append_basic_block() if case else general)
            if case:
                switch.add_case(word(case), build.block)
            emit_sums(word(1) if case else length, case or 1)
            build.branch(end)
        build.position_at_end(end)

    return types.void(bra, table, stage, source, factors, target), generate


@intrinsic
def _prefetch(typing: Any, address: Any) -> Any:
    """Ask for the cache line at an address, which need not be valid."""

    def generate(context: Any, build: Any, signature: Any, arguments: Any) -> None:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        function = build.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        build.call(function, [build.inttoptr(arguments[0], pointer), flag(0), flag(2), flag(1)])

    return types.void(address), generate


@njit(cache=True, nogil=True)
def contract(
    kets: Floats,
    bras: Floats,
    sites: Ints,
    terms: Ints,
    work: Floats,
    symmetric: bool,
    first: int,
    step: int,
    out: Floats,
) -> None:
    """Fill the columns of ``out`` that belong to every ``step``-th block of ``bras``, from block ``first``.

    ``sites[q, side]`` holds where the side's tensor starts in a block, then the start in ``terms``, the number of
    sums and the terms per sum of its stage. The rows of ``work`` each start with a zero: one holds what lies between
    the stages, and the others the environment of each ket.
    """
    rows, columns = out.shape
    table, half = np.int64(terms.ctypes.data), np.int64(work.ctypes.data)
    for block in range(first, len(bras), step):
        bra = np.int64(bras.ctypes.data) + block * bras.strides[0]
        stop = min(rows, (block + 1) * LANES) if symmetric else rows
        for top in range(0, stop, KETS):
            count = min(KETS, stop - top)
            ket = np.int64(kets.ctypes.data) + top // LANES * kets.strides[0] + 8 * (top % LANES)
            for k in range(count):
                for lane in range(STRIDE):
                    work[1 + k, STRIDE + lane] = lane < LANES
            for q in range(len(sites)):
                ket_site, ket_terms = ket + 8 * sites[q, 0, 0], table + 4 * sites[q, 0, 1]
                bra_site, bra_terms = bra + 8 * sites[q, 1, 0], table + 4 * sites[q, 1, 1]
                ket_stage, bra_stage = (sites[q, 0, 2], sites[q, 0, 3]), (sites[q, 1, 2], sites[q, 1, 3])
                # A long chain outgrows the cache, so each ket prefetches a part of the next site's tensor.
                ahead = 8 * (sites[min(q + 1, len(sites) - 1), 1, 0] - sites[q, 1, 0])
                for k in range(count):
                    for line in range(ahead + k * ahead // KETS, ahead + (k + 1) * ahead // KETS, 8 * LANES):
                        _prefetch(ket_site + line)
                        _prefetch(bra_site + line)
                        _prefetch(bra_site + line + 4 * LANES)
                    whole = half + (1 + k) * work.strides[0]
                    _sum_products(0, ket_terms, ket_stage, whole, ket_site + 8 * k, half)
                    _sum_products(1, bra_terms, bra_stage, half, bra_site, whole)
            for k in range(count):
                for lane in range(min(LANES, columns - block * LANES)):
                    row, column = top + k, block * LANES + lane
                    real, imaginary = work[1 + k, STRIDE + lane], work[1 + k, STRIDE + LANES + lane]
                    value = real * real + imaginary * imaginary
                    if not symmetric or row <= column:
                        out[row, column] = 1.0 if value > 1 else value
                    if symmetric and row < column:
                        out[column, row] = out[row, column]
