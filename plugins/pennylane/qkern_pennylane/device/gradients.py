"""A tape's exact derivatives, in the two forms that PennyLane asks a device for."""

import math
from collections.abc import Hashable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from pennylane.exceptions import DeviceError

import qkern
from qkern.autodiff import Function, Wanted
from qkern.backend import Backend
from qkern.ir import Circuit, Observable
from qkern.ir.arrays import Floats
from qkern_pennylane.device.angles import read_angles
from qkern_pennylane.device.measurements import single, wanted_of


class Gradients:
    """The backward pass of a tape whose measurements are expectations and probabilities."""

    def __init__(self, tape: Any, wires: tuple[Hashable, ...], backend: Backend) -> None:
        self._tape, (self._form, self._rows) = tape, read_angles(tape.operations, wires)
        self._columns = list(map(dict(enumerate(self._form.columns)).get, tape.trainable_params))
        if None in self._columns:
            raise DeviceError('device gradients are not supported for this tape; use diff_method="parameter-shift"')
        self._sizes = [math.prod(each.shape()) for each in tape.measurements]
        self._width = self._form.circuit.num_features if self._columns else 0
        if self._width:
            function = _function(self._form.circuit, wanted_of("expectations", tape.measurements, wires), backend)
            self._backward = function.forward([self._rows[:, : self._width]], np.empty(0))[1]

    def vjp(self, cotangent: Any) -> tuple[Floats, ...]:
        """The gradient of the results weighed by a ``cotangent``, in the shape of each trainable parameter."""
        parts = zip(cotangent if len(self._sizes) > 1 else [cotangent], self._sizes, strict=True)
        by_row = self._by_row(np.hstack([np.reshape(part, (-1, size)) for part, size in parts]))
        found = [
            (own if own.size == np.size(value) else own.sum(axis=0)).reshape(np.shape(value))
            for own, value in zip(by_row, self._tape.get_parameters(), strict=True)
        ]
        return _Ragged(found) if len(found) > 1 else tuple(found)

    def jacobian(self) -> Any:
        """For each measurement, its derivative in each trainable parameter, which must be a single angle."""
        by_value, found = map(self._by_row, np.eye(sum(self._sizes))), []
        for measurement, size in zip(self._tape.measurements, self._sizes, strict=True):
            shape = (-1,) * bool(self._form.batch_size) + measurement.shape()
            by_parameter = zip(*(next(by_value) for _ in range(size)), strict=True)
            found.append(single([np.hstack(own).reshape(shape) for own in by_parameter]))
        return single(found)

    def _by_row(self, weights: Floats) -> Iterator[Floats]:
        """For each trainable parameter, ``[row, angle]``: the gradient of each row's weighted sum of values."""
        gradient = np.zeros(self._rows.shape)
        if self._width:
            weights = weights + np.zeros((len(gradient), 1))
            gradient[:, : self._width] = self._backward(weights, Wanted([True], weights=False))[0]
        return (gradient[:, own] for own in self._columns)


class _Ragged(tuple[Floats, ...]):
    """Arrays of different shapes. PennyLane's PyTorch interface squeezes them together to see whether there are any."""

    def squeeze(self) -> Floats:
        return np.empty(len(self))


@lru_cache(maxsize=16)
def _function(circuit: Circuit, observables: tuple[Observable, ...], backend: Backend) -> Function:
    return Function(qkern.QuantumFeatures(qkern.feature_maps.CircuitMap(circuit), observables, backend=backend))
