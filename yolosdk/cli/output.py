"""Results, on standard output."""

import json
from collections.abc import Iterable, Sequence
from typing import Any


def print_json(value: Any) -> None:
    """Print one line of JSON."""
    print(json.dumps(value, allow_nan=False), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, left: int = 1) -> None:
    """Print a table that is never cut or wrapped. The first `left` columns align left, and the others right."""
    from rich.console import Console
    from rich.table import Column, Table

    columns = [Column(name, justify="left" if place < left else "right") for place, name in enumerate(header)]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    Console(markup=False, highlight=False, emoji=False, width=10_000).print(table)
