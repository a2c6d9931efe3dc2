"""Choosing the features and the target from a table. Features come as a data frame, with NaN for a missing cell."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qkern.io.tables import Reading
from qkern.io.tables.numbers import read_numbers
from qkern.io.tables.roles import default_target, holds_text, is_identifier, read_targets, usable
from qkern.io.tables.table import Column, DataError, Table, as_categories, listed, note


class Dataset(NamedTuple):
    """Features, and targets: text for classification, numbers for regression, or ``None``."""

    X: Any
    y: Any

    @property
    def regression(self) -> bool:
        return self.y is not None and self.y.dtype.kind == "f"


def training_set(table: Table, reading: Reading, *, needs_target: bool, verbatim: bool = False) -> Dataset:
    """The chosen features, or all that can be, and the target.

    ``verbatim`` reads samples that must stay as they are: one column of texts, or complete rows of numbers.
    """
    table = table.without_empty_rows()
    table = replace(table, categorical={*table.categorical, *(table.names[table.require(c)] for c in reading.category)})
    free = _without(table, reading.drop)
    chosen = [table.require(name) for name in dict.fromkeys(reading.features)]
    others = [index for index in free if index not in chosen]
    target = table.require(reading.target) if reading.target else default_target(table, others, needs_target)
    if target in chosen:
        raise DataError(f"{table.names[target]!r} cannot be both the target and a feature")
    free = [index for index in free if index != target]
    if verbatim:
        chosen = chosen or [index for index in free if not is_identifier(table.names[index], table.columns[index])]
        text = chosen if len(chosen) == 1 else []
    else:
        chosen = chosen or usable(table, free, by_values=True)
        text = [i for i in chosen if table.names[i] in table.categorical or holds_text(table.columns[i])]
    if target is None and not reading.features and len(table.names) - 1 in chosen:
        note(f"used the last column, {table.names[chosen[-1]]!r}, as a feature (--target leaves it out)")
    X = _frame(table, reading, chosen, text, missing_ok=not verbatim)
    if target is None or not needs_target:
        return Dataset(X, None)
    y, known = read_targets(table, target, reading.task, reading.decimal)
    if not known.all():
        note(f"left out {np.sum(~known):,} row(s) with no target, the first at {table.place(known.argmin(), target)}")
    return Dataset(X, y) if known.all() else Dataset(X[known], y[known])


def features_for(
    table: Table, reading: Reading, wanted: Sequence[str] | int, text: Collection[int], imputes: bool
) -> Any:
    """A model's features, given their names or their number. ``text`` has the positions of those that are text."""
    names, width = ([], wanted) if isinstance(wanted, int) else (list(wanted), len(wanted))
    if len(rows := table.empty_rows):
        note(f"{len(rows):,} row(s) hold only empty cells and still get a line, the first at {table.place(rows[0])}")
    if table.sparse:
        absent = [name for name in names if name.startswith("feature ") and table.find(name) is None]
        zeros = [Column(np.zeros(len(table.columns[0])))] * len(absent)
        table = replace(table, header=[*table.header, *absent], columns=table.columns + zeros)
    found = [table.find(name) for name in names]
    missing = [name for name, index in zip(names, found, strict=True) if index is None]
    if missing and table.header and not all(map(str.isdigit, names)):
        raise DataError(f"{table.source} lacks the model's column(s) {listed(missing)}; it has {listed(table.names)}")
    # A table with no header that still holds its target has its columns where they were at fit.
    if names and not missing and (table.header or (len(table.names) > width and not reading.drop)):
        chosen = [index for index in found if index is not None]
        if len(set(chosen)) < width:
            raise DataError(f"{table.source} has one column for two of the model's: {listed(names)}")
        if unused := sorted(set(range(len(table.names))) - set(chosen)):
            note(f"the model does not use {table.listed(unused)}")
    else:
        chosen = _without(table, reading.drop)
        if len(chosen) > width:
            chosen = [i for i in usable(table, chosen, by_values=False) if text or not holds_text(table.columns[i])]
        if len(chosen) != width:
            has = f"{table.source} has {len(chosen)}: {table.listed(chosen)}"
            advice = ". Leave others out with --drop" if len(chosen) > width else ""
            raise DataError(f"the model needs {width} features, but {has}{advice}")
        note("took the columns in their order, as there are no names to match")
    X = _frame(table, reading, chosen, [chosen[position] for position in text], missing_ok=imputes)
    return X.set_axis(names, axis=1) if names else X.to_numpy()


def _without(table: Table, drop: Collection[str]) -> list[int]:
    return sorted(set(range(len(table.names))) - set(map(table.require, drop)))


def _frame(table: Table, reading: Reading, columns: list[int], text: Collection[int], *, missing_ok: bool) -> Any:
    if not columns:
        raise DataError(f"{table.source} has no column of numbers or categories to use as a feature")

    def read(index: int) -> Any:
        if index not in text:
            return read_numbers(table, index, reading.decimal, missing_ok)
        cells = table.columns[index].distinct.to_pylist()
        cells = [category or np.nan for category in as_categories(cells)] if missing_ok else cells
        return pd.Series(table.columns[index].mapped(np.array(cells, dtype=object)), dtype=object)

    return pd.DataFrame({i: read(i) for i in columns}, copy=False).set_axis([table.names[i] for i in columns], axis=1)
