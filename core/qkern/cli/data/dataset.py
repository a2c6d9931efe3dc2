"""Choosing the features and the target from a table."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from qkern.cli.data.builtin import BUILT_IN, built_in_columns
from qkern.cli.data.files import read_table
from qkern.cli.data.numbers import Numbers, is_number
from qkern.cli.data.table import DataError, Reading, Table, listed, name_key, tidy
from qkern.cli.output import note
from qkern.ir.arrays import Floats

_TARGET_NAMES = ("target", "label", "class")
_INDEX_NAME = re.compile(r"|unnamed: \d+|__index_level_\d+__|index|idx|row|no\.?|nr\.?|#", re.IGNORECASE)
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid|identifier)([\W_].*)?)|.*[a-z]I[dD]")
_MISSING = {"na", "n/a", "nan", "null", "?", "#n/a"}
_MOST_NUMBERED_CLASSES = 20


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


def open_table(source: str, reading: Reading) -> Table:
    """The table of a file or, if there is no such file, of a built-in set."""
    if source == "-" or (Path(source).exists() and not Path(source).is_dir()):
        return read_table(source, reading)
    if source not in BUILT_IN:
        raise DataError(f"there is no file {source}, and the built-in sets are {', '.join(BUILT_IN)}")
    columns = built_in_columns(source)
    return Table(source, list(columns), list(columns.values()), range(1, len(columns["target"]) + 1))


def training_set(
    table: Table,
    decimal: str | None,
    *,
    target: str | None,
    needs_target: bool,
    task: str | None,
    features: Sequence[str],
    drop: Sequence[str],
) -> Dataset:
    """The chosen features, or all that can be, and the target."""
    numbers = Numbers(table, decimal)
    free = _without(table, drop)
    chosen = [table.require(name) for name in features]
    position = table.require(target) if target else _default_target(table, sorted({*free} - {*chosen}), needs_target)
    if position in chosen:
        raise DataError(f"{table.names[position]!r} cannot be both the target and a feature")
    chosen = chosen or _usable(table, [index for index in free if index != position])
    X = _matrix(numbers, chosen)
    y = _targets(numbers, position, task) if needs_target and position is not None else None
    return Dataset(X, [table.names[index] for index in chosen], y)


def features_for(table: Table, decimal: str | None, names: list[str] | None, width: int, drop: Sequence[str]) -> Floats:
    """A model's features: by name, or by position if the model or the table has no names."""
    found = {name: table.find(name) for name in names or ()}
    missing = [name for name, index in found.items() if index is None]
    if missing and table.named and not all(map(str.isdigit, found)):
        raise DataError(f"{table.source} lacks the model's column(s) {listed(missing)}; it has {listed(table.names)}")
    # A table with no header that still holds its target has its columns where they were at fit.
    if found and not missing and (table.named or (len(table.names) > width and not drop)):
        chosen = [index for index in found.values() if index is not None]
        if len(set(chosen)) < len(chosen):
            raise DataError(f"{table.source} has one column for two of the model's: {listed(list(found))}")
        if unused := sorted(set(range(len(table.names))) - set(chosen)):
            note(f"the model does not use {listed([table.names[index] for index in unused])}")
    else:
        chosen = _usable(table, _without(table, drop))
        if len(chosen) != width:
            raise DataError(
                f"the model needs {width} features, but {table.source} has {len(chosen)}: "
                f"{listed([table.names[index] for index in chosen])}. Leave others out with --drop"
            )
        note("took the columns in their order, as there are no names to match")
    return _matrix(Numbers(table, decimal), chosen)


def _without(table: Table, drop: Sequence[str]) -> list[int]:
    dropped = {table.require(name) for name in drop}
    return [index for index in range(len(table.names)) if index not in dropped]


def _matrix(numbers: Numbers, columns: list[int]) -> Floats:
    if not columns:
        raise DataError(f"{numbers.table.source} has no column of numbers to use as a feature")
    return np.column_stack([numbers.column(index) for index in columns])


def _default_target(table: Table, free: list[int], needed: bool) -> int | None:
    named = [index for index in free if name_key(table.names[index]) in _TARGET_NAMES]
    if not named and not needed:
        return None
    likely = named or [index for index in free if _mostly_words(table, index) and not _is_identifier(table, index)]
    if not free or len(likely) > 1 or (not named and likely not in ([], free[-1:])):
        raise DataError(f"name the column to predict with --target; {table.source} has {listed(table.names, 12)}")
    position = (likely or free)[-1]
    if table.source not in BUILT_IN:
        note(f"took {table.names[position]!r} as the target, and so not as a feature (--target names another)")
    return position


def _usable(table: Table, columns: list[int]) -> list[int]:
    """The columns that are features. A column that is only partly numbers is one, and fails at its wrong cell."""
    kept = []
    for index in columns:
        name, cells = table.names[index], table.columns[index]
        if _is_identifier(table, index):
            note(f"left out {name!r}: it is an ID or index (--feature overrides this)")
        elif _is_text(table, index):
            note(f"left out {name!r}: it {f'holds text, such as {max(cells)[:30]!r}' if any(cells) else 'is empty'}")
        else:
            kept.append(index)
            if len(columns) > 1 and _counts_rows(cells):
                note(f"used {name!r} as a feature, though it counts the rows (--drop leaves it out)")
    return kept


def _is_text(table: Table, index: int) -> bool:
    cells = table.columns[index]
    # A cell such as "5 kg" or "12%" is a measurement that needs mending, and no reason to lose its column.
    return isinstance(cells, list) and not any(is_number(cell) or _is_measurement(cell) for cell in cells)


def _mostly_words(table: Table, index: int) -> bool:
    cells = table.columns[index][:100]
    return isinstance(cells, list) and 2 * sum(bool(cell) and not is_number(cell) for cell in cells) > len(cells)


def _is_measurement(cell: str) -> bool:
    return re.fullmatch(r"[-+(]?\W?\s?[-+]?\d[\d., ]*([^\d\s]{1,3})?\)?", cell) is not None


def _is_identifier(table: Table, index: int) -> bool:
    name, cells = table.names[index], table.columns[index]
    if _ID_NAME.fullmatch(name) or not name:
        return True
    may_be = _INDEX_NAME.fullmatch(name) and not any("." in cell or "," in cell for cell in table.texts(index))
    return bool(may_be or (isinstance(cells, list) and _is_text(table, index))) and len(set(cells)) == len(cells) > 2


def _counts_rows(cells: Any) -> bool:
    if len(cells) < 10 or not all(str(cell).removesuffix(".0").isdecimal() for cell in cells):
        return False
    return bool((np.diff(np.asarray(cells, dtype=np.float64)) == 1).all())


def _targets(numbers: Numbers, index: int, task: str | None) -> Any:
    table = numbers.table
    cells = table.texts(index)
    if "" in cells:
        raise DataError(f"{table.place(cells.index(''), index)}: the target is empty or NaN. Fill or remove the row")
    distinct = Counter(cells)
    if task is None:
        task = "regression" if _are_quantities(distinct) else "classification"
        if table.source not in BUILT_IN and any(map(is_number, distinct)):
            note(f"{table.names[index]!r} has {len(distinct):,} values, so this is {task} (--task overrides this)")
    if task == "regression":
        return numbers.column(index)
    spelling = {cell: tidy(cell) for cell in distinct}
    _report_doubtful_labels(sorted(set(spelling.values())))
    return np.array([spelling[cell] for cell in cells])


def _are_quantities(distinct: Counter[str]) -> bool:
    numeric = [cell for cell in distinct if is_number(cell) or _is_measurement(cell)]
    if len(numeric) <= max(2, len(distinct) // 2):
        return False
    whole = all(re.fullmatch(r"[-+]?\d+([.,]0+)?", cell) for cell in numeric)
    return not whole or len(numeric) > min(_MOST_NUMBERED_CLASSES, distinct.total() // 2)


def _report_doubtful_labels(labels: list[str]) -> None:
    alike = defaultdict(list)
    for label in labels:
        alike[re.sub(r"^\+?0*(\d+)([.,]0*)?$", r"\1", label.casefold())].append(label)
    for group in alike.values():
        if len(group) > 1:
            note(f"the labels {listed(group)} are spelt differently, so each is its own class")
    if missing := [label for label in labels if label.casefold() in _MISSING]:
        note(f"took {listed(missing)} as a class, not as a missing label")
