"""Reading the cells of a table: CSV, JSON lines, parquet or Arrow."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from bench.datasets.decoding.kinds import SHARDS, ends_with
from bench.datasets.decoding.pictures import TOO_LARGE, read_bytes
from bench.datasets.hashing import Source
from bench.datasets.listing.stores import Unpacked
from bench.errors import InputError, describe
from bench.limits import MAX_FILE_BYTES

DELIMITERS = "\t;|,"  # of two that split as many lines, the first is taken
PARQUET = b"PAR1"  # such a file in Hugging Face's cache has no suffix
SAMPLED_LINES = 100
BATCH_ROWS = 32


@dataclass(frozen=True)
class Table:
    """Rows of equal length, by their line or number. An image in a cell is a `Source`.

    A CSV has no `header` yet: which of its rows that is shows only once its paths are found.
    """

    name: str
    header: list[str] | None
    rows: dict[int, list[Any]]


def _text(source: Source) -> str:
    if len(content := read_bytes(source, MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        raise InputError(f"it is {TOO_LARGE}")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"it is not UTF-8 text ({error.reason}); save it as UTF-8") from None


def _csv_rows(text: str) -> dict[int, list[Any]]:
    """Split the text by the delimiter that most lines have, or else before a last number."""
    sample = [line for line in text.splitlines()[:SAMPLED_LINES] if line.strip()]
    counts = {d: sum(len(row) > 1 for row in csv.reader(sample, delimiter=d)) for d in DELIMITERS}
    delimiter = max(counts, key=counts.__getitem__)
    if 2 * counts[delimiter] < len(sample) and re.search(r"\s\d+\s*$", sample[-1]):
        text, delimiter = re.sub(r" +(?=\S+\s*?$)", "\t", text, flags=re.MULTILINE), "\t"
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = {}
    try:
        for row in reader:
            rows[reader.line_num] = [cell.strip() for cell in row]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} is not valid CSV ({error})") from None
    width = max(map(len, rows.values()), default=0)
    return {line: row + [""] * (width - len(row)) for line, row in rows.items() if any(row)}


def _json_records(text: str) -> Iterator[tuple[int, Any]]:
    """Yield each object with its line. They may span lines, or stand in one array."""
    decoder, start, line = json.JSONDecoder(), 0, 1
    first = re.compile(r"\S")
    while found := first.search(text, start):
        try:
            value, end = decoder.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            raise InputError(f"line {error.lineno} is not valid JSON ({error.msg})") from None
        line += text.count("\n", start, found.start())
        for offset, record in enumerate(value if isinstance(value, list) else [value]):
            if not isinstance(record, dict):
                raise InputError(f"line {line} is no JSON object with a file's name and its label")
            yield line + offset, record
        line, start = line + text.count("\n", found.start(), end), end


def _arrow_records(source: Source) -> Iterator[dict[str, Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with source.open("rb") as file:
            start = file.read(6)
            file.seek(0)
            if start.startswith(PARQUET):
                batches = pq.ParquetFile(file).iter_batches(BATCH_ROWS, use_threads=False)
            elif start == b"ARROW1":
                whole = pa.ipc.open_file(file)
                batches = map(whole.get_batch, range(whole.num_record_batches))
            else:
                batches = pa.ipc.open_stream(file)
            for batch in batches:
                yield from batch.to_pylist()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"pyarrow cannot read it ({describe(error)})") from None


def _cell(value: Any, unpacked: Unpacked) -> Any:
    """Return an image as a `Source`, and any other value as it is."""
    if isinstance(value, dict) and value.keys() & {"bytes", "path"}:  # Hugging Face's image
        value = value.get("bytes") or value.get("path")
    if isinstance(value, bytes):
        unpacked.admit(len(value))
        return unpacked.keep(value)
    return value.strip() if isinstance(value, str) else value


def _of_records(name: str, records: Iterable[tuple[int, Any]], unpacked: Unpacked) -> Table:
    kept, header = list[dict[str, Any]](), dict[str, None]()
    lines: list[int] = []
    for line, record in records:
        lines.append(max(line, lines[-1] + 1) if lines else line)  # a line may hold several
        kept.append({key.strip(): _cell(value, unpacked) for key, value in record.items()})
        header |= dict.fromkeys(kept[-1])
    rows = ([record.get(key) for key in header] for record in kept)
    return Table(name, list(header), dict(zip(lines, rows, strict=True)))


def read_table(name: str, source: Source, unpacked: Unpacked) -> Table:
    """Read a table, whose format its name gives."""
    if ends_with(name, SHARDS) or read_bytes(source, 4) == PARQUET:
        return _of_records(name, enumerate(_arrow_records(source)), unpacked)
    if ends_with(name, (".jsonl", ".ndjson", ".json")):
        return _of_records(name, _json_records(_text(source)), unpacked)
    return Table(name, None, _csv_rows(_text(source)))
