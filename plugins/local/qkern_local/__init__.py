"""The built-in simulators. This entry module stays small: engines are imported when first used."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from qkern.backend import Backend, Plugin, Simulator, hookimpl
from qkern.ir import Template
from qkern.ir.arrays import Complexes, Floats


class _Plain(Simulator):
    def states(self, template: Template, angles: Floats) -> Complexes:
        from qkern.testing import simulate

        return np.array([simulate(template.circuit.bind(row.tolist())) for row in angles])


def _open_local(device: str, /, **options: Any) -> Backend:
    return _Plain()


@hookimpl
def qkern_plugins() -> Iterator[Plugin]:
    yield Plugin("local", _open_local, "Exact simulation on this machine", ("statevector", "mps", "sparse"))
