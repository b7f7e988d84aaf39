"""Prints Markdown tables a row at a time."""

import statistics
from collections.abc import Iterable

NAME_WIDTH = 36
TIME, RATIO, SHARE, ERROR, WHOLE = "{:.4g}", "{:.2f}", "{:.0%}", "{:.1e}", "{:.0f}"

Row = dict[str, float | str]


class Table:
    """Each column is a title and a format. A row leaves out what does not apply."""

    def __init__(self, title: str, columns: dict[str, str]) -> None:
        self.columns = columns
        self.rows: list[Row] = []
        print()
        self.print_line(title, columns)
        self.print_line("-" * NAME_WIDTH, ("-" * (max(len(column), 7) - 1) + ":" for column in columns))

    def print_line(self, name: str, cells: Iterable[str]) -> None:
        padded = (cell.rjust(max(len(column), 7)) for cell, column in zip(cells, self.columns, strict=True))
        print(f"| {name:{NAME_WIDTH}} | {' | '.join(padded)} |", flush=True)

    def add(self, name: str, row: Row) -> None:
        self.rows.append(row)
        self.print_line(name, (form.format(row[title]) if title in row else "" for title, form in self.columns.items()))

    def add_geometric_means(self, *titles: str) -> None:
        if len(self.rows) > 1:
            columns = {title: [float(row[title]) for row in self.rows if title in row] for title in titles}
            self.add(
                "Geometric mean", {title: statistics.geometric_mean(each) for title, each in columns.items() if each}
            )
