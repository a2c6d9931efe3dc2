"""Telling features from IDs, text, dates and constants."""

import re
from collections import defaultdict

import numpy as np

from qkern.cli.data.builtin import BUILT_IN
from qkern.cli.data.column import SAMPLE_ROWS, Column
from qkern.cli.data.numbers import is_number
from qkern.cli.data.table import Table, listed
from qkern.cli.output import note
from qkern.ir.arrays import Floats

_INDEX_NAME = re.compile(r"unnamed: \d+|__index_level_\d+__|index|idx|row|no\.?|nr\.?|#", re.IGNORECASE)
_ID_NAME = re.compile(r"|(?i:(.*[\W_])?(id|uuid|identifier)([\W_].*)?)|.*[a-z]I[dD]")
_MEASUREMENT = re.compile(r"[-+(]?\W?\s?[-+]?\d[\d., ]*([^\d\s]{1,3})?\)?")
_DOTTED_DATE = re.compile(r"\d\d?\. ?\d\d?\. ?\d{2,4}\.?|\d{4}\.\d\d?\.\d\d?\.?")
_ROWS_FOR_A_PATTERN = 10
_LIKE_AN_ID = "like an ID, it has another whole number in each row"


def usable(table: Table, columns: list[int], *, training: bool) -> list[int]:
    """The columns that are features. A column that is only partly numbers is one, and fails at its wrong cell."""
    kept, notes = [], defaultdict(list)
    by_values = training and table.source not in BUILT_IN and len(columns) > 1
    for index in columns:
        name, column = table.names[index], table.columns[index]
        if _is_text(column):
            example = max(column.distinct)[:30]
            said = "left out", f"it holds text or dates, such as {example!r}" if example else "it is empty"
        elif is_identifier(name, column):
            said = "left out", "it is an ID or index (--feature overrides this)"
        elif not (doubt := by_values and _doubt(column.plain)):
            said = "used", ""
        # Without names, `predict` could not tell which column of its own table to leave out.
        elif table.named and doubt != _LIKE_AN_ID:
            said = "left out", f"{doubt} (--feature overrides this)"
        else:
            said = "used", f"{doubt}, so you may want to --drop it"
        if said[0] == "used":
            kept.append(index)
        notes[said].append(name or "(no name)")
    for (verb, reason), names in notes.items():
        if reason:
            note(f"{verb} {listed(names)}: {reason}")
    return kept


def is_identifier(name: str, column: Column) -> bool:
    """Whether a column names its rows: by its own name, or as text that never repeats."""
    if _ID_NAME.fullmatch(name):
        return True
    counts = _INDEX_NAME.fullmatch(name) and not any("." in cell or "," in cell for cell in column.sample)
    return bool(counts or _is_text(column)) and len(column.distinct) == len(column) > 2


def is_quantity(cell: str) -> bool:
    """Whether a cell is a number, or one such as "5 kg" or "12%", which needs mending and is no mere text."""
    return is_number(cell) or bool(_MEASUREMENT.fullmatch(cell) and not _DOTTED_DATE.fullmatch(cell))


def _is_text(column: Column) -> bool:
    if not column.is_written:
        return bool(np.isnan(np.asarray(column.plain)).all())
    return not any(map(is_quantity, column.examples()))


def _doubt(values: Floats | None) -> str | None:
    """What speaks against a column of numbers as a feature."""
    if values is None or len(values) < _ROWS_FOR_A_PATTERN:
        return None
    # A constant teaches nothing, yet another value of it would move every new row away from all the old ones.
    if (values == values[0]).all():
        return "it is the same in every row"
    if _are_distinct_and_whole(values[:SAMPLE_ROWS]) and _are_distinct_and_whole(values):
        return "it numbers the rows" if np.ptp(values) == len(values) - 1 else _LIKE_AN_ID
    return None


def _are_distinct_and_whole(values: Floats) -> bool:
    return bool((values == np.rint(values)).all()) and len(np.unique(values)) == len(values)
