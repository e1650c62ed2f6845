"""A folder of Parquet files that is one table, as Spark, Dask and pyarrow write it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from peerd.data.files import open_unpacked, problem, reading
from peerd.data.tables.formats import StoredTable, stored_table

NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def parts_in(folder: Path) -> list[Path]:
    """None unless their names show them to be parts, as train.parquet's does not."""
    parts = []
    for path in folder.rglob("*") if folder.is_dir() else ():
        names = path.relative_to(folder).parts
        if path.is_dir() or any(name.startswith((".", "_")) for name in names):
            continue
        is_part = names[1:] or path.name.startswith("part") or folder.suffix == ".parquet"
        if path.suffix != ".parquet" or not is_part or not all("=" in name for name in names[:-1]):
            return []
        parts.append(path)
    return sorted(parts)


def table_in_parts(folder: Path) -> StoredTable | None:
    with reading(folder):
        parts = parts_in(folder)
    if not parts:
        return None
    if (folder / "_delta_log").exists():
        sentence = "is a Delta table, whose files can hold deleted rows; export it as plain Parquet"
        raise problem(folder, sentence)

    def read(path: Path) -> Iterator[Sequence[object]]:
        """The headings, and then the rows. A folder such as `sex=F` stands for a column."""
        pairs = (name.split("=", 1) for name in path.relative_to(folder).parts[:-1])
        named = {unquote(key): unquote(value).replace(NO_VALUE, "") for key, value in pairs}
        with open_unpacked(path) as file:
            if (table := stored_table(path, file, None)) is None:
                raise problem(path, "is no Parquet file; copy it again")
            named = {key: value for key, value in named.items() if key not in table.headings}
            yield [*table.headings, *named]
            yield from ([*row, *named.values()] for row in table.rows)

    headings = next(read(parts[0]))

    def rows() -> Iterator[Sequence[object]]:
        for path in parts:
            if next(part := read(path)) != headings:
                raise problem(path, f"has other columns than {parts[0].name}; save the table again")
            yield from part

    return StoredTable(list(map(str, headings)), rows(), {})
