"""Text cells as numbers, with a decimal point or a decimal comma."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qkern.io.tables.table import Column, DataError, Table
from qkern.ir.arrays import Floats

_SPACES = " \u00a0\u2009\u202f'\u2019"
_MINUS = "\u2212"
_NUMBER = {
    mark: re.compile(
        rf"[-+{_MINUS}]?((\d+|[1-9]\d{{0,2}}([{thousands}{_SPACES}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][-+]?\d+)?|(?i:true|false)",
        re.ASCII,
    )
    for mark, thousands in (".,", ",.")
}


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def read_numbers(table: Table, index: int, decimal: str | None, missing_ok: bool) -> Floats:
    """A column as finite numbers, with NaN for missing cells if they are allowed, or an error at the wrong cell."""
    column = table.columns[index]
    mark = (decimal or _unambiguous_mark(column) or _mark_of_table(table, index)) if column.is_written else "."
    values = _parsed(column, mark) if column.plain is None or mark == "," else column.plain
    if (wrong := ~np.isfinite(values)).any() and (wrong := wrong & ~(missing_ok & column.missing)).any():
        cell, place = column[row := int(wrong.argmax())][:60], table.place(row, index)
        fault = f"{cell!r} is not a finite number" if cell else "the cell is empty or NaN"
        if is_number(cell) and ("," in cell or "." in cell):
            fault = f"{cell!r} does not have the decimal mark {mark!r} that the column has"
        raise DataError(f"{place}: {fault}. Correct or remove the row, or leave the column out with --drop")
    return values


def _mark_of_table(table: Table, index: int) -> str:
    """The decimal mark for a column of ambiguous cells such as 1,234, taken from the other columns, or an error."""
    cells = list(filter(is_number, _marked(table.columns[index])))
    marks = {mark for column in table.columns if cells and column.is_written and (mark := _unambiguous_mark(column))}
    if len(marks) == 1 and (table.delimiter or marks == {"."}):
        return marks.pop()
    # A point is a thousands mark only where commas may be decimal.
    for cell in (cell for cell in cells if "," in cell or table.delimiter == ";" or "," in marks):
        raise DataError(
            f"{table.place(table.columns[index].equals(cell).argmax(), index)}: {cell!r} could have a decimal mark or "
            "a thousands mark. Say which mark is decimal with --decimal . or --decimal ,"
        )
    return "."


def _parsed(column: Column, mark: str) -> Floats:
    """The values under one decimal mark, with NaN for a cell that is not a number."""
    thousands = ".,".replace(mark, "")
    grouped = pc.any(pc.match_substring(column.text, thousands)).as_py()
    if not grouped and (values := Column(pc.replace_substring(column.text, mark, ".")).plain) is not None:
        return values
    text = pc.if_else(pc.match_substring_regex(column.text, f"^({_NUMBER[mark].pattern})$"), column.text, "nan")
    text = pc.ascii_lower(pc.replace_substring_regex(text, f"[{thousands}{_SPACES}]", ""))
    for written, plain in (mark, "."), (_MINUS, "-"), ("true", "1"), ("false", "0"):
        text = pc.replace_substring(text, written, plain)
    return np.asarray(text.cast(pa.float64()))


def _unambiguous_mark(column: Column) -> str | None:
    """The decimal mark of the first cell that is a number under only one."""
    fitting = ([mark for mark in ".," if _NUMBER[mark].fullmatch(cell)] for cell in _marked(column))
    return next((marks[0] for marks in fitting if len(marks) == 1), None)


def _marked(column: Column) -> Iterator[str]:
    """The cells that hold a point or a comma. The first rows come before the column is scanned, for speed."""
    yield from (cell for cell in map(column.__getitem__, range(min(20, len(column)))) if "." in cell or "," in cell)
    yield from column.distinct.filter(pc.match_substring_regex(column.distinct, "[.,]")).to_pylist()
