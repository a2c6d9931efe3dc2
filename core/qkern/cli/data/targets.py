"""Finding the target column, and reading it as classes or quantities."""

import re
from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qkern.cli.data.builtin import BUILT_IN
from qkern.cli.data.column import Column
from qkern.cli.data.features import is_identifier, is_quantity
from qkern.cli.data.numbers import Numbers, is_number
from qkern.cli.data.table import DataError, Table, listed, name_key, tidy
from qkern.cli.output import note

_TARGET_NAMES = ("target", "label", "class")
_MISSING = {"na", "n/a", "nan", "null", "?", "#n/a"}
_MOST_NUMBERED_CLASSES = 20
_ENOUGH_VALUES = 1000


def default_target(table: Table, free: list[int], needed: bool) -> int | None:
    """The column named like a target or, if one is needed and no other could be meant, the last."""
    named = [index for index in free if name_key(table.names[index]) in _TARGET_NAMES]
    if not named and not needed:
        return None
    likely = named or [index for index in free if _holds_classes(table.names[index], table.columns[index])]
    last = [index for index in free[-1:] if not is_identifier(table.names[index], table.columns[index])]
    if not (len(named) == 1 or (last and not named and likely in ([], last))):
        raise DataError(f"name the column to predict with --target; {table.source} has {listed(table.names, 12)}")
    (position,) = named or last
    if table.source not in BUILT_IN:
        note(f"took {table.names[position]!r} as the target, and so not as a feature (--target names another)")
    return position


def read_targets(numbers: Numbers, index: int, task: str | None) -> Any:
    """Numbers for regression, or text for classification. By default the values decide."""
    table, column = numbers.table, numbers.table.columns[index]
    name, distinct = table.names[index], column.distinct
    if "" in distinct:
        place = table.place(column.equals("").argmax(), index)
        raise DataError(f"{place}: the target is empty or NaN. Fill or remove the row")
    if len(distinct) == 1 and task != "regression":
        raise DataError(f"the target {name!r} has only one class, {distinct[0]!r}, so there is nothing to learn")
    if task is None:
        task = "regression" if _are_quantities(distinct[:_ENOUGH_VALUES], len(column)) else "classification"
        if table.source not in BUILT_IN and any(map(is_number, distinct[:_ENOUGH_VALUES])):
            note(f"{name!r} has {len(distinct):,} values, so this is {task} (--task overrides this)")
    if task == "regression":
        return numbers.column(index)
    if len(distinct) == len(column) > _MOST_NUMBERED_CLASSES:
        raise DataError(f"the target {name!r} differs in every row, so it has no classes. Name another with --target")
    labels = list(map(tidy, distinct))
    _report_doubtful_labels(sorted(set(labels)))
    return np.array(labels)[np.asarray(pc.index_in(column.text, pa.array(distinct)))]


def _holds_classes(name: str, column: Column) -> bool:
    words = sum(bool(cell) and not is_number(cell) for cell in column.sample)
    return 2 * words > len(column.sample) and not is_identifier(name, column)


def _are_quantities(distinct: list[str], rows: int) -> bool:
    numeric = list(filter(is_quantity, distinct))
    if len(numeric) <= max(2, len(distinct) // 2):
        return False
    whole = all(re.fullmatch(r"[-+]?\d+([.,]0+)?", cell) for cell in numeric)
    return not whole or len(numeric) > min(_MOST_NUMBERED_CLASSES, rows // 2)


def _report_doubtful_labels(labels: list[str]) -> None:
    alike = defaultdict(list)
    for label in labels:
        alike[re.sub(r"^\+?0*(\d+)([.,]0*)?$", r"\1", label.casefold())].append(label)
    for group in alike.values():
        if len(group) > 1:
            note(f"the labels {listed(group)} are spelt differently, so each is its own class")
    if missing := [label for label in labels if label.casefold() in _MISSING]:
        note(f"took {listed(missing)} as a class, not as a missing label")
