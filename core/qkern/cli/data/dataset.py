"""Choosing the features and the target from a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qkern.cli.data.features import usable
from qkern.cli.data.numbers import Numbers
from qkern.cli.data.table import DataError, Table, listed
from qkern.cli.data.targets import default_target, read_targets
from qkern.cli.options import Job
from qkern.cli.output import note
from qkern.ir.arrays import Floats


@dataclass(frozen=True)
class Dataset:
    """Features with their names, and targets: text for classification, numbers for regression, or ``None``."""

    X: Floats
    names: list[str]
    y: Any

    @property
    def regression(self) -> bool:
        """Whether the targets are quantities."""
        return self.y is not None and self.y.dtype.kind == "f"


def training_set(table: Table, job: Job, *, needs_target: bool) -> Dataset:
    """The chosen features, or all that can be, and the target."""
    numbers = Numbers(table, job.reading.decimal)
    free = _without(table, job.drop)
    chosen = [table.require(name) for name in job.features]
    if job.target:
        target: int | None = table.require(job.target)
    else:
        target = default_target(table, sorted({*free} - {*chosen}), needs_target)
    if target in chosen:
        raise DataError(f"{table.names[target]!r} cannot be both the target and a feature")
    chosen = chosen or usable(table, [index for index in free if index != target], training=True)
    if target is None and not job.features and len(table.names) - 1 in chosen:
        note(f"used the last column, {table.names[chosen[-1]]!r}, as a feature (--target leaves it out)")
    X = _matrix(numbers, chosen)
    y = read_targets(numbers, target, job.task) if needs_target and target is not None else None
    return Dataset(X, [table.names[index] for index in chosen], y)


def features_for(table: Table, job: Job, names: list[str] | None, width: int) -> Floats:
    """A model's features: by name, or by position if the model or the table has no names."""
    numbers = Numbers(table, job.reading.decimal)
    found = {name: table.find(name) for name in names or ()}
    missing = [name for name, index in found.items() if index is None]
    if missing and table.named and not all(map(str.isdigit, found)):
        raise DataError(f"{table.source} lacks the model's column(s) {listed(missing)}; it has {listed(table.names)}")
    # A table with no header that still holds its target has its columns where they were at fit.
    if found and not missing and (table.named or (len(table.names) > width and not job.drop)):
        chosen = [index for index in found.values() if index is not None]
        if len(set(chosen)) < len(chosen):
            raise DataError(f"{table.source} has one column for two of the model's: {listed(list(found))}")
        if unused := sorted(set(range(len(table.names))) - set(chosen)):
            note(f"the model does not use {listed([table.names[index] for index in unused])}")
    else:
        chosen = usable(table, _without(table, job.drop), training=False)
        if len(chosen) != width:
            raise DataError(
                f"the model needs {width} features, but {table.source} has {len(chosen)}: "
                f"{listed([table.names[index] for index in chosen])}. Leave others out with --drop"
            )
        note("took the columns in their order, as there are no names to match")
    return _matrix(numbers, chosen)


def _without(table: Table, drop: Sequence[str]) -> list[int]:
    dropped = {table.require(name) for name in drop}
    return [index for index in range(len(table.names)) if index not in dropped]


def _matrix(numbers: Numbers, columns: list[int]) -> Floats:
    if not columns:
        raise DataError(f"{numbers.table.source} has no column of numbers to use as a feature")
    return np.array([numbers.column(index) for index in columns]).T
