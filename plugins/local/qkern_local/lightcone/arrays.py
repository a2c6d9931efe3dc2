"""Runs contractions with any array API library, such as CuPy. All rows and cones of a batch take each step together."""

from typing import Any

import numpy as np

from qkern.ir.arrays import Complexes
from qkern_local.lightcone.contraction import Axes, Contraction
from qkern_local.lightcone.schedule import Batch


def contract(batches: list[Batch], values: Complexes, num_targets: int, *, xp: Any, memory_limit: int) -> Complexes:
    """The sums that the batches add to their targets, for each row of ``values``."""
    rows, given = len(values), xp.asarray(np.ascontiguousarray(values.T))
    given = xp.concat([given, xp.conj(given)])
    sums = np.zeros((num_targets, rows), dtype=complex)
    for contraction, sources, targets in batches:
        places = np.where(sources < 0, values.shape[1] + ~sources, sources)
        step = max(1, memory_limit // (rows * cone_bytes(contraction)))
        for start in range(0, len(sources), step):
            cones = slice(start, start + step)
            inputs = xp.take(given, xp.asarray(places[cones].T.ravel()), axis=0)
            found = _run(xp, contraction, xp.reshape(inputs, (sources.shape[1], -1)))
            on_host = found.get() if hasattr(found, "get") else np.from_dlpack(found)
            np.add.at(sums, targets[cones].T.ravel(), on_host.reshape(-1, rows))
    return sums.T


def cone_bytes(contraction: Contraction) -> int:
    """The memory for one row of one cone. A step forms all its products before it sums them."""
    return 16 * (2 * contraction.layout[1] + max(contraction.sizes))


def _run(xp: Any, contraction: Contraction, inputs: Any) -> Any:
    axes, (starts, _), count = contraction.axes, contraction.layout, inputs.shape[1]
    # Tensors are keyed by their offset in the layout, so one that reuses an offset frees the earlier one.
    held = {
        start: inputs[start : start + (1 << len(axes[k])), :]
        for k, start in enumerate(starts[: contraction.num_inputs])
    }

    def aligned(tensor: int, order: Axes) -> Any:
        own = axes[tensor]
        split = xp.reshape(held[starts[tensor]], (*[2] * len(own), *[1] * (len(order) - len(own)), count))
        places = [*own, *(index for index in order if index not in own)]
        return xp.permute_dims(split, (*map(places.index, order), len(order)))

    for result, (left, right) in enumerate(contraction.steps, contraction.num_inputs):
        summed = tuple(index for index in axes[left] if index not in axes[result])
        product = aligned(left, summed + axes[result]) * aligned(right, summed + axes[result])
        held[starts[result]] = xp.sum(product, axis=tuple(range(len(summed)))) if summed else product
    return xp.concat([xp.reshape(held[starts[tensor]], (-1, count)) for tensor in contraction.outputs])
