"""What each column is for: features are told from IDs, dates, free text and constants, and the target is found."""

import re
from collections import defaultdict
from typing import Any

import numpy as np

from qkern.io.tables import BUILT_IN
from qkern.io.tables.numbers import is_number, read_numbers
from qkern.io.tables.table import MISSING, Column, DataError, Table, as_categories, listed, name_key, note

_MOST_NUMBERED_CLASSES = 20
_INDEX_NAME = re.compile(r"unnamed: \d+|__index_level_\d+__|index|idx|row|no\.?|nr\.?|#", re.IGNORECASE)
_ID_NAME = re.compile(r"|(?i:(.*[\W_])?(id|uuid|identifier)([\W_].*)?)|.*[a-z]I[dD]")
_MEASUREMENT = re.compile(r"[-+(]?\W?\s?[-+]?\d[\d., ]*([^\d\s]{1,3})?\)?")
_DATE = re.compile(r"(\d{1,4}([-/.]) ?\w{1,3}\2 ?\d{1,4}\.?|\d\d? \w{3,9} \d{4}|\w{3,9} \d\d?, \d{4})([ T]\d.*)?")
_LIKE_AN_ID = "like an ID, it has another whole number in each row"


def usable(table: Table, columns: list[int], *, by_values: bool) -> list[int]:
    """The columns that are features. ``by_values`` also leaves out those that are constant or number the rows."""
    kept, notes = [], defaultdict(list)
    by_values = by_values and table.source not in BUILT_IN and len(columns) > 1 and len(table.columns[0]) >= 10
    for index in columns:
        name, column = table.names[index], table.columns[index]
        if is_identifier(name, column):
            said = "left out", "it is an ID or index (--feature overrides this)"
        elif holds_text(column) and name not in table.categorical and not _holds_categories(column):
            example = max(column.examples, default="")[:30]
            said = "left out", f"it holds free text, IDs or dates, such as {example!r}" if example else "it is empty"
        elif not (doubt := by_values and _reason_to_drop(column)):
            said = "used", ""
        # Without names, `predict` could not tell which column of its own table to leave out.
        elif table.header and doubt != _LIKE_AN_ID:
            said = "left out", f"{doubt} (--feature overrides this)"
        else:
            said = "used", f"{doubt}, so you may want to --drop it"
        kept += [index] * (said[0] == "used")
        notes[said].append(index)
    for (verb, reason), indices in notes.items():
        if reason:
            note(f"{verb} {table.listed(indices)}: {reason}")
    return kept


def is_identifier(name: str, column: Column) -> bool:
    """Whether a column's name says that it identifies the rows."""
    if _INDEX_NAME.fullmatch(name) and not any("." in cell or "," in cell for cell in column.examples):
        return len(column.distinct) == len(column) > 2
    return bool(_ID_NAME.fullmatch(name))


def _is_quantity(cell: str) -> bool:
    """Whether a cell is a number, perhaps with a unit. A column of "5 kg" or "12%" is an error, not categories."""
    return is_number(cell) or bool(_MEASUREMENT.fullmatch(cell) and not _DATE.fullmatch(cell))


def holds_text(column: Column) -> bool:
    """Whether a column holds text. Numbers with a stray word count as numbers, so that the error names that cell."""
    if column.plain is not None:
        return bool(np.isnan(column.plain).all())
    cells = column.examples
    others = [cell for cell in cells if not is_number(cell)]
    # Levels such as 2, 4 and "more", or "1st" and "2nd", are few and recur.
    if len(cells) <= _MOST_NUMBERED_CLASSES and any(column.equals(cell).sum() > 2 for cell in others):
        return True
    words = sum(not _is_quantity(cell) for cell in others)
    return words >= len(cells) / 2 or words > max(5, len(cells) / 10)


def _holds_categories(column: Column) -> bool:
    """Whether a column of text holds categories: short texts other than dates, each seen twice on average."""
    cells = column.examples
    if sum(bool(_DATE.fullmatch(cell)) or len(cell.split()) > 5 for cell in cells) >= len(cells) / 2:
        return False
    return bool(2 * (len(column.distinct) - column.missing.any()) <= np.count_nonzero(~column.missing))


def _reason_to_drop(column: Column) -> str | None:
    """Why a column looks like a constant or a row number, or ``None`` if it does not."""
    values = column.plain
    if len(column.distinct) == 1 if values is None else (values == values[0]).all():
        return "it is the same in every row"
    if values is not None and all((v == np.rint(v)).all() and len(set(v)) == len(v) for v in (values[:100], values)):
        return "it numbers the rows" if np.ptp(values) == len(values) - 1 else _LIKE_AN_ID
    return None


def default_target(table: Table, free: list[int], needed: bool) -> int | None:
    """The column named like a target or, if one is needed and no other could be meant, the last."""
    named = [index for index in free if name_key(table.names[index]) in ("target", "label", "class")]
    if not named and not needed:
        return None
    last = [index for index in free[-1:] if not is_identifier(table.names[index], table.columns[index])]
    # Classes in the first column and measurements in the last is the other common order.
    if last and not named and holds_text(first := table.columns[free[0]]) and len(first.distinct) < len(first):
        last = [] if _are_quantities(table.columns[last[0]]) else last
    if len(named or last) != 1:
        raise DataError(f"name the column to predict with --target; {table.source} has {listed(table.names, 12)}")
    (position,) = named or last
    if table.source not in BUILT_IN:
        note(f"took {table.names[position]!r} as the target, and so not as a feature (--target names another)")
    return position


def read_targets(table: Table, index: int, task: str | None, decimal: str | None) -> tuple[Any, Any]:
    """Numbers for regression or text for classification, and whether each row has one. By default the values decide."""
    name, column, count = table.names[index], table.columns[index], len(table.columns[index].distinct)
    if task is None:
        task = "regression" if name not in table.categorical and _are_quantities(column) else "classification"
        if table.source not in BUILT_IN and any(map(is_number, column.examples)):
            note(f"{name!r} has {count:,} values, so this is {task} (--task overrides this)")
    if task == "regression":
        return (values := read_numbers(table, index, decimal, missing_ok=True)), ~np.isnan(values)
    if count == len(column) > _MOST_NUMBERED_CLASSES:
        raise DataError(f"the target {name!r} differs in every row, so it has no classes. Name another with --target")
    labels = as_categories(column.distinct.to_pylist())
    if len(classes := sorted(set(labels) - {""})) < 2:
        raise DataError(f"the target {name!r} has only one class or none, so there is nothing to learn")
    alike = defaultdict(list)
    for label in classes:
        alike[re.sub(r"^\+?0*(\d+)([.,]0*)?$", r"\1", label.casefold())].append(label)
    for group in filter(lambda group: len(group) > 1, alike.values()):
        note(f"the labels {listed(group)} are spelt differently, so each is its own class")
    if doubtful := [label for label in classes if label.lower() in MISSING - {"-", "none"}]:
        note(f"took {listed(doubtful)} as a class, not as a missing label")
    return (targets := column.mapped(np.array(labels))), targets != ""


def _are_quantities(column: Column) -> bool:
    distinct = set(as_categories(column.examples))
    numeric = list(filter(_is_quantity, distinct))
    if len(numeric) <= max(2, len(distinct) // 2):
        return False
    whole = all(re.fullmatch(r"[-+]?\d+([.,]0+)?", cell) for cell in numeric)
    return not whole or len(numeric) > min(_MOST_NUMBERED_CLASSES, len(column) // 2)
