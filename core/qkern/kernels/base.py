"""What estimators ask of a kernel, and the kernels that its operators make."""

import copy
import math
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cache, partial
from numbers import Real
from typing import Any, Literal, Self, overload

import numpy as np
from scipy import sparse
from sklearn.gaussian_process.kernels import Hyperparameter
from sklearn.gaussian_process.kernels import Kernel as ProcessKernel

from qkern.feature_maps.base import QuickToClone
from qkern.ir.arrays import Floats, Ints
from qkern.mitigation import Estimate
from qkern.numerics import require_memory
from qkern.primitives.submission import Submission
from qkern.runtime import Executor, Plan, Usage
from qkern.runtime.client import snapshot
from qkern.validation import count as count

# Those of scikit-learn's ConstantKernel.
_WEIGHT_BOUNDS = 1e-5, 1e5
_COMPLEX_STEP = 1e-30


def take(samples: Any, index: Ints | slice) -> Any:
    """Some of the samples of an array, sparse matrix or list."""
    if isinstance(samples, list) and not isinstance(index, slice):
        return [samples[position] for position in index]
    return samples[index]


class Kernel(QuickToClone, ProcessKernel):
    """A similarity between samples, valid as the ``kernel`` of ``SVC``, ``KernelPCA`` or a Gaussian process.

    An entry depends on its two samples and on what ``fit`` fixed, never on the other rows of a call. Kernels add and
    multiply with ``+`` and ``*``, and take a weight by ``*``.
    """

    # A Gaussian-process kernel compares by value and has no hash; these hold usage and seeds of their own.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __add__(self, other: Any) -> Any:
        return SumKernel(self, term) if (term := as_term(other)) else super().__add__(other)

    def __radd__(self, other: Any) -> Any:
        if isinstance(other, int) and not other:  # sum() starts from 0
            return self
        return SumKernel(term, self) if (term := as_term(other)) else super().__radd__(other)

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, Real):
            return ScaledKernel(self, float(other))
        return ProductKernel(self, term) if (term := as_term(other)) else super().__mul__(other)

    def __rmul__(self, other: Any) -> Any:
        return self * other if isinstance(other, Real) or as_term(other) else super().__rmul__(other)

    def __truediv__(self, divisor: float) -> Any:
        return self * (1 / divisor)

    @overload
    def __call__(self, X: Any, Y: Any = None, eval_gradient: Literal[False] = False) -> Floats: ...

    @overload
    def __call__(self, X: Any, Y: Any = None, *, eval_gradient: Literal[True]) -> tuple[Floats, Floats]: ...

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Floats | tuple[Floats, Floats]:
        """``evaluate``. A Gaussian process may also ask for the gradient, which is empty: it has nothing to tune."""
        values = self.evaluate(X, Y)
        return (values, np.empty((*values.shape, 0))) if eval_gradient else values

    def evaluate(self, X: Any, Y: Any = None) -> Floats:
        """The matrix of the samples of ``X`` against those of ``Y``, or against themselves."""
        raise NotImplementedError

    def matrix(
        self,
        X: Any,
        Y: Any = None,
        *,
        out: str | os.PathLike[str] | None = None,
        client: Any = None,
        tile: int | None = None,
    ) -> Floats:
        """``kernel(X, Y)`` computed in tiles, for jobs that outgrow memory, one sitting or one machine.

        Args:
            out: A ``.npy`` file for the matrix, which is returned as a read-only memory map. The same call resumes
                after an interruption. A file that was made for anything else is refused and left as it is.
            client: A ``dask.distributed.Client``, or a scheduler's address, to compute the tiles on.
            tile: The rows and columns of a tile: 2,048 by default, or fewer where a cluster needs more tiles. A
                kernel with a journal, a budget or a remote device always runs as one tile.

        >>> from qkern import FidelityKernel
        >>> kernel, X = FidelityKernel(), np.random.default_rng(0).normal(size=(50, 4))
        >>> np.allclose(kernel.matrix(X, tile=16), kernel(X))
        True
        """
        from qkern.kernels.tiles.matrix import tiled_matrix

        return tiled_matrix(self.resolved(), X, Y, out, client, tile)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fix whatever depends on the training data. Most kernels have nothing to fix."""
        return self

    def diag(self, X: Any) -> Floats:
        """Each sample's value with itself."""
        return np.ones(count(X))

    def estimate(self, X: Any, Y: Any = None) -> Estimate:
        """The matrix with its standard errors, which are zero unless it is measured."""
        return Estimate.exact(self(X, Y))

    def plan(self, X: Any, Y: Any = None) -> Plan:
        """What ``kernel(X, Y)`` would run, which is nothing for a classical kernel."""
        return Plan()

    def submit(self, X: Any, Y: Any = None) -> Submission:
        """Send the jobs of ``kernel(X, Y)``, and return without waiting for them."""
        kernel, sides = self.map_terms(snapshot), copy.deepcopy((X, Y))
        require_budgets(kernel.terms(), *sides)
        return Submission(*(partial(term, *sides) for term in kernel.terms()), combine=kernel.combined)

    def terms(self) -> "list[Kernel]":
        """The kernels that this one is a sum or product of, or itself."""
        return [self]

    def combined(self, parts: Sequence[Floats]) -> Floats:
        """The result from the values of ``terms()``."""
        return parts[0]

    def map_terms(self, change: "Callable[[Kernel], Kernel]") -> "Kernel":
        """The same sum or product of ``change(term)``. A ``TrainedKernel`` is replaced by the kernel that it made."""
        return change(self)

    def resolved(self) -> "Kernel":
        """The same kernel, with each ``TrainedKernel`` replaced by the kernel that it made."""
        return self

    @property
    def executor(self) -> Executor | None:
        """What runs its circuits, unless it is classical or leaves that to its terms."""
        return None

    @property
    def usage(self) -> Usage:
        """What it has run."""
        return Usage()

    @property
    def hyperparameters(self) -> list[Hyperparameter]:
        """What a Gaussian process may tune."""
        return []

    @property
    def numeric(self) -> bool:
        """Whether samples are dense rows of real numbers, rather than strings, sparse rows or oracles."""
        return True

    @property
    def requires_vector_input(self) -> bool:
        return self.numeric

    def is_stationary(self) -> bool:
        return False

    @property
    def is_exact(self) -> bool:
        """Whether entries are free of sampling noise, so that a Gram matrix needs no repair."""
        return True


@dataclass(eq=False, repr=False)
class ClassicalKernel(Kernel):
    """A kernel from ``sklearn.gaussian_process.kernels``, or a ``function(X, Y)`` that returns a matrix.

    Estimators and ``diagnose`` wrap these themselves.
    """

    function: Any

    def evaluate(self, X: Any, Y: Any = None) -> Floats:
        others = X if Y is None else Y
        # A WhiteKernel adds its noise only when it is given no Y.
        found = self.function(X, Y if isinstance(self.function, ProcessKernel) else others)
        matrix = np.asarray(found.toarray() if sparse.issparse(found) else found, dtype=np.float64)
        if matrix.shape != (shape := (count(X), count(others))) or not np.isfinite(matrix).all():
            raise ValueError(f"kernel(X, Y) must return finite numbers of the shape {shape}, but gave {matrix!r}")
        return matrix

    def diag(self, X: Any) -> Floats:
        if isinstance(self.function, ProcessKernel):
            return np.asarray(self.function.diag(X), dtype=np.float64)
        return np.array([self(take(X, slice(row, row + 1))).item() for row in range(count(X))])

    @property
    def numeric(self) -> bool:
        return not isinstance(self.function, ProcessKernel) or bool(self.function.requires_vector_input)


def as_term(operand: Any) -> Kernel | None:
    """A qkern kernel or a function as a term. scikit-learn combines its own kernels, so that it can tune them."""
    if isinstance(owner := getattr(operand, "__self__", operand), Kernel):  # or its method, as in kernel.evaluate
        return owner
    return ClassicalKernel(operand) if callable(operand) and not isinstance(operand, ProcessKernel | type) else None


@dataclass(eq=False, repr=False)
class CompositeKernel(Kernel):
    """A kernel that is computed from others. A call runs nothing unless all their budgets allow all of it."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit each term."""
        require_budgets([term for term in self.terms() if type(term).fit is not Kernel.fit], X)
        for term in self.terms():
            term.fit(X, y)
        return self

    def __call__(self, X: Any, Y: Any = None, eval_gradient: Any = False) -> Any:
        """The matrix and, if a Gaussian process asks, its gradient in the logarithm of each weight."""
        self._require_room(X, Y, len(self.terms()) + 2)
        values = self.combined(parts := [term(X, Y) for term in self.terms()])
        if not eval_gradient:
            return values
        # The matrix is linear in each weight.
        slopes = [self.combined(parts, doubled=scaled) - values for scaled in self._scaled().values()]
        return values, np.dstack([np.empty((*values.shape, 0)), *slopes])

    def evaluate(self, X: Any, Y: Any = None) -> Floats:
        return np.asarray(self(X, Y))

    def estimate(self, X: Any, Y: Any = None) -> Estimate:
        """The matrix as ``values``, with ``errors`` propagated from the terms, and their ``shots`` added up."""
        self._require_room(X, Y, 3 * len(self.terms()) + 6)
        estimates = [term.estimate(X, Y) for term in self.terms()]
        values = self.combined(parts := [estimate.values for estimate in estimates])
        variance, shots = np.zeros(values.shape), np.zeros(values.shape, dtype=np.int64)
        for position, estimate in enumerate(estimates):
            # Terms are independent, unless they are the very same measurement.
            same = [np.array_equal(estimate.values, part) for part in parts]
            if same.index(True) == position:
                moved = [part + estimate.errors * is_same for part, is_same in zip(parts, same, strict=True)]
                variance += (self.combined(moved) - values) ** 2
                shots += estimate.shots
        return Estimate(values, np.sqrt(variance), shots)

    def diag(self, X: Any) -> Floats:
        return self.combined([term.diag(X) for term in self.terms()])

    def plan(self, X: Any, Y: Any = None) -> Plan:
        """What ``kernel(X, Y)`` would run for all terms together, with nothing run."""
        return sum((term.plan(X, Y) for term in self.terms()), Plan())

    def terms(self) -> list[Kernel]:
        return list(dict.fromkeys(term for operand in self._operands().values() for term in operand.terms()))

    def combined(self, parts: Sequence[Floats], doubled: Kernel | None = None) -> Floats:
        """The result from the values of ``terms()``, with the value of the part ``doubled`` taken twice."""
        by_term = dict(zip(self.terms(), parts, strict=True))

        def value(kernel: Kernel) -> Floats:
            if not isinstance(kernel, CompositeKernel):
                return by_term[kernel]
            result = kernel._apply(*map(value, kernel._operands().values()))
            return 2 * result if kernel is doubled else result

        return value(self)

    def slope(self, parts: Sequence[Floats], position: int) -> Floats:
        """The derivative of ``combined`` in one part, by a complex step, which is exact for a polynomial."""
        moved: list[Any] = [part + 1j * _COMPLEX_STEP * (at == position) for at, part in enumerate(parts)]
        return self.combined(moved).imag / _COMPLEX_STEP

    def map_terms(self, change: Callable[[Kernel], Kernel]) -> Kernel:
        once, changed = cache(change), copy.copy(self)  # a term that occurs twice stays one object
        for name, operand in self._operands().items():
            setattr(changed, name, operand.map_terms(once))
        return changed

    def resolved(self) -> Kernel:
        return self.map_terms(lambda term: term)

    @property
    def usage(self) -> Usage:
        """What all terms have run."""
        total = Usage()
        for term in self.terms():
            total.add(term.usage)
        return total

    @property
    def hyperparameters(self) -> list[Hyperparameter]:
        """The weights."""
        return [Hyperparameter(name, "numeric", _WEIGHT_BOUNDS) for name in self._scaled()]

    @property
    def numeric(self) -> bool:
        return all(term.numeric for term in self.terms())

    @property
    def is_exact(self) -> bool:
        return all(term.is_exact for term in self.terms())

    def _operands(self) -> dict[str, Kernel]:
        operands = {field.name: getattr(self, field.name) for field in fields(self) if field.type is Kernel}
        if not all(isinstance(operand, Kernel) for operand in operands.values()):
            raise TypeError(f"a {type(self).__name__} is made of qkern kernels, not of {operands!r}")
        return operands

    def _apply(self, *operands: Floats) -> Floats:
        raise NotImplementedError

    def _require_room(self, X: Any, Y: Any, matrices: int) -> None:
        """Refuse a call that the budgets or the memory have no room for."""
        rows, columns = count(X), count(X if Y is None else Y)
        what = f"combining matrices of {rows:,} x {columns:,}"
        require_memory(8 * matrices * rows * columns, what, "use fewer rows, or matrix(X, out=...)")
        require_budgets(self.terms(), X, Y)

    def _scaled(self) -> "dict[str, ScaledKernel]":
        """The kernels that have a weight, by the name of that parameter."""
        parts = {"": self} | {f"{name}__": value for name, value in self.get_params().items()}
        return {f"{prefix}weight": part for prefix, part in parts.items() if isinstance(part, ScaledKernel)}


@dataclass(eq=False, repr=False)
class SumKernel(CompositeKernel):
    """``k1 + k2``.

    >>> from qkern import FidelityKernel, ProjectedKernel
    >>> (0.5 * FidelityKernel() + ProjectedKernel()).diag(np.zeros((1, 2)))
    array([1.5])
    """

    k1: Kernel
    k2: Kernel

    def _apply(self, *operands: Floats) -> Floats:
        return operands[0] + operands[1]


@dataclass(eq=False, repr=False)
class ProductKernel(CompositeKernel):
    """``k1 * k2``, entry by entry."""

    k1: Kernel
    k2: Kernel

    def _apply(self, *operands: Floats) -> Floats:
        return operands[0] * operands[1]


@dataclass(eq=False, repr=False)
class ScaledKernel(CompositeKernel):
    """``weight * kernel``. A Gaussian process tunes the weight."""

    kernel: Kernel
    weight: float = 1.0

    def _operands(self) -> dict[str, Kernel]:
        if not (isinstance(self.weight, Real) and 0 <= self.weight < math.inf):
            raise ValueError(f"a kernel's weight must be a number, 0 or more, not {self.weight!r}")
        return super()._operands()

    def _apply(self, *operands: Floats) -> Floats:
        return self.weight * operands[0]


def require_budgets(kernels: Iterable[Kernel], X: Any, Y: Any = None) -> None:
    """Raise ``BudgetError`` unless all the kernels can afford their matrices."""
    require_plans((kernel, partial(kernel.plan, X, Y)) for kernel in kernels)


def require_plans(planners: Iterable[tuple[Kernel, Callable[[], Plan]]]) -> None:
    """Raise ``BudgetError`` unless each kernel can afford its plan, those that share a budget together."""
    totals: defaultdict[Hashable, Plan] = defaultdict(Plan)
    accounts = []
    for kernel, plan in planners:
        if (executor := kernel.executor) and executor.is_recorded:
            account = executor.journal_path and executor.journal_path.resolve(), executor.budget.account
            totals[account] += plan()
            accounts.append((executor, account))
    for executor, account in accounts:
        executor.require_budget(totals[account])
