"""A sweep's CSV file. Rows are added as they finish, so that an interrupted sweep can resume."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import ValidationError

from tilec.files import read_text, unwritable, write_text
from tilec.ir.errors import TilecError
from tilec.sweep.format_1 import format_1_key
from tilec.sweep.jobs import Job, Subject
from tilec.sweep.rows import Row

_COLUMNS = list(Row.model_fields)
_ADDED_COLUMNS = {"engine": "cluster", "requantize": "exact"}  # With what a file that lacks them means.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")  # Behind an apostrophe, a spreadsheet keeps these as text.


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.rows: dict[str, Row] = {row.key: row for row in self._read()} if path.is_file() else {}
        self.rewrite([])

    def _read(self) -> Iterable[Row]:
        text = read_text(self._path)
        reader = csv.reader(io.StringIO(text))
        try:
            records = [(reader.line_num, record) for record in reader if any(record)]
        except csv.Error as error:
            raise TilecError(f"{self._path} is not a CSV file of tilec's: {error}; give --csv a new file") from None
        columns = records[0][1] if records else _COLUMNS
        implied = {name: value for name, value in _ADDED_COLUMNS.items() if name not in columns}
        if columns != [name for name in _COLUMNS if name not in implied]:
            raise TilecError(f"{self._path} exists, and its first line is not that of a sweep; give --csv a new file")
        for line, record in records[1:]:
            cells = {name: cell.removeprefix("'") for name, cell in zip(columns, record) if cell}
            try:
                yield Row.model_validate(implied | cells)
            except ValidationError as error:
                if line != records[-1][0] or text.endswith("\n"):  # An interruption may cut the last row short.
                    column = error.errors()[0]["loc"][0]
                    raise TilecError(
                        f"{self._path}, line {line}: {column} cannot be read; delete that row, or give --csv a new file"
                    ) from None

    def row_of(self, job: Job, subject: Subject) -> Row | None:
        return self.rows.get(job.key(subject)) or self.rows.get(format_1_key(job, subject) or "")

    def add(self, row: Row) -> None:
        self.rows[row.key] = row
        try:
            with self._path.open("a", encoding="utf-8", newline="") as file:
                file.write(_lines([_cells(row)]))
        except OSError as error:
            raise unwritable(self._path, error) from None

    def rewrite(self, rows: Sequence[Row]) -> None:
        """Put `rows` in order, after any that other sweeps left."""
        own = {row.key for row in rows}
        others = [row for key, row in self.rows.items() if key not in own]
        write_text(self._path, _lines([_COLUMNS, *map(_cells, [*others, *rows])]))


def _cells(row: Row) -> list[object]:
    values = row.model_dump().values()
    return [f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value for value in values]


def _lines(records: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(records)
    return text.getvalue()
