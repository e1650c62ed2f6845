"""Read a Parquet file, a batch of rows at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from peerd.data.files import MAX_SAMPLES, check_expansion, problem, too_large
from peerd.data.tables.formats import Format, StoredTable

BATCH_CELLS = 200_000
TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def read(path: Path, file: BufferedReader, format: Format, encoding: str | None) -> StoredTable:
    with _reading(path):
        source = ParquetFile(file)
        names, facts = source.schema_arrow.names, source.metadata
        unpacked = sum(facts.row_group(at).total_byte_size for at in range(facts.num_row_groups))
    if facts.num_rows > MAX_SAMPLES:
        raise too_large(path)
    cells = facts.num_rows * len(names)  # a run of equal ones takes no room, even unpacked
    check_expansion(path, path.stat().st_size, max(unpacked, cells), "save it as CSV")

    def rows() -> Iterator[Sequence[object]]:
        with _reading(path):
            for batch in source.iter_batches(BATCH_CELLS // len(names) + 1, use_threads=False):
                yield from zip(*map(_values, batch.columns), strict=True)

    return StoredTable(names, rows(), {})


def _values(column: pa.Array) -> list[object]:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _values(column.dictionary_decode())
    if pa.types.is_float32(kind) or pa.types.is_decimal(kind):  # by its digits: 70.1 stays 70.1
        column = column.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_duration(kind):  # in days, since the stored unit depends on the writer
        ticks = column.cast(pa.int64()).to_pylist()
        return [count and count / (TICKS_A_SECOND[kind.unit] * 86_400) for count in ticks]
    elif pa.types.is_temporal(kind):  # Python's own types lack nanoseconds and far years
        column = column.cast(pa.string())
    values: list[object] = column.to_pylist()
    return [_plain(value) for value in values] if _is_compound(kind) else values


def _is_compound(kind: pa.DataType) -> bool:
    return bool(pa.types.is_nested(kind) or pa.types.is_binary(kind))


def _plain(value: object) -> object:
    """Some programs store text as bytes, and a list may hold a row's codes."""
    if isinstance(value, list) and all(isinstance(item, str | int) for item in value):
        return ";".join(map(str, value))
    return value.decode(errors="replace") if isinstance(value, bytes) else value


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError):
        sentence = "the Parquet file is damaged, cut short or encrypted; copy or save it again"
        raise problem(path, sentence) from None
