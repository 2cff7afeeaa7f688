"""Score a CSV or Parquet file with an exported model. Needs only onnxruntime and pyarrow."""

import argparse
import csv
import io
import json
import re
import shutil
import sys
import tempfile
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from itertools import chain, count, islice, repeat
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pa_csv
import pyarrow.parquet as pq

DTYPES = {"float": np.float32, "double": np.float64, "int64": np.int64, "string": object}
METADATA = ["inputs", "columns", "lags", "classes", "target_names", "disturbances"]
MISSING = {"number": np.nan, "time": np.nan, "text": "", "id": -(2**63)}
NO_NUMBER = ["", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>"]
FORMULA = r"^([=+@\t\r]|-[^0-9.]|-[0-9.]+[^0-9.])"  # what a spreadsheet would run
GROUPED = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"  # such as 1,234, whose mark may part the thousands
THOUSANDS = r"^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$"
MARKS = {".": ".,", ",": ",."}  # of decimals, then of thousands
DAYS = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y"]
DAYS += ["%m-%d-%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"]
DAY_AND_CLOCK = r"(?i)(.*?),?(?:[ T]+(\d?\d)(:\d\d.*?) ?([AP]M)?)?"
EXACT = {pa.float32(): 2**24, pa.float64(): 2**53}  # whole numbers below these
HEAD_LINES = 1000  # that show the decimal mark
MOST_TITLE_ROWS = 50
PARQUET_START = b"PAR1\x15"  # the mark and the first byte of a page, which no text has


def tidy(text):
    """Text without the differences that nobody sees, or the .0 that a column of floats adds."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", " ".join(unicodedata.normalize("NFC", text).split()))


def loose(text):
    """Text without case, letter width, a final stop or a number's leading zeros."""
    text = tidy(unicodedata.normalize("NFKC", text)).casefold().rstrip(".")
    return re.sub(r"^0+(?=\d+$)", "", text)


def as_numbers(cells, marks="."):
    """Cells as float64, by the decimal mark and, if it is known, the thousands mark after it.

    Decimals go through text, because Arrow's direct cast is not exact.
    """
    if not (pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)):
        cells = pc.utf8_lower(pc.utf8_trim_whitespace(cells.cast(pa.string())))
        cells = pc.if_else(pc.is_in(cells, pa.array(NO_NUMBER)), None, cells)
        for old, new in (("true", "1"), ("false", "0")):
            cells = pc.if_else(pc.equal(cells, old), new, cells)
        for old, new in (".\0", ",.", "\0,") if marks[0] == "," else ():  # they change places
            cells = pc.replace_substring(cells, old, new)
        if pc.any(pc.match_substring(cells, ",")).as_py():
            is_grouped = pc.match_substring_regex(cells, THOUSANDS)
            if len(marks) == 1:
                is_grouped = pc.and_not(is_grouped, pc.match_substring_regex(cells, f"^{GROUPED}$"))
            cells = pc.if_else(is_grouped, pc.replace_substring(cells, ",", ""), cells)
    try:
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        raise ValueError("is not a number, or not one that is clear without --decimal") from None


@cache
def iso_day(text):
    """A date in ISO 8601, if the usual ways to write one agree on what it means."""
    found = set()
    for pattern in DAYS:
        with suppress(ValueError):
            found.add(datetime.strptime(text, pattern).date().isoformat())
    if len(found) != 1:
        meaning = " or ".join(sorted(found)) or "no time such as 2024-12-31 23:59"
        raise ValueError(f"is {meaning}. Give --time-format")
    return found.pop()


def as_time(text, pattern):
    """A time by a pattern of strptime, in ISO 8601, or as a usual date with or without a clock."""
    if pattern:
        return datetime.strptime(text, pattern)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    day, hour, rest, half = re.fullmatch(DAY_AND_CLOCK, " ".join(text.split())).groups()
    if half:
        hour = datetime.strptime(hour + half, "%I%p").hour
    return datetime.fromisoformat(f"{iso_day(day)}T{hour or 0:0>2}{rest or ''}")


class Column:
    """An input column, read as the model's description says."""

    def __init__(self, name, dtype, description, options):
        self.name = str(name)
        self.options = options
        self.dtype = dtype
        self.kind = description.get("kind", {object: "text", np.int64: "id"}.get(dtype, "number"))
        self.refuses = description.get("refuses", [])
        self.known = set(description.get("categories", []))
        is_matched = self.kind == "text" and not options.exact_text
        spellings = sorted(self.known | {""}) if is_matched else []
        self.tidied = {tidy(text): text for text in spellings}
        self.alike = {loose(text): text for text in spellings}
        self.n_unknown = 0

    def parse(self, cell):
        """One cell of text, ids or times."""
        text = "" if cell is None or cell != cell else str(cell)
        if self.kind == "text":
            is_whole = text and type(cell) not in (str, bool) and cell == int(cell)
            text = str(int(cell)) if is_whole else text
            text = text if text in self.known else self.tidied.get(tidy(text), text)
            if text not in self.known and text == self.name:
                raise ValueError("is the header again")
            if text not in self.known and (alike := self.alike.get(loose(text))):
                raise ValueError(f"is new, but the model knows {alike!r}. See --exact-text")
            return text
        if text.strip().lower() in NO_NUMBER:
            return MISSING[self.kind]
        if self.kind == "time":
            moment = as_time(text.strip(), self.options.time_format)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        match = re.fullmatch(r"\s*([-+]?\d+)(\.0*)?\s*", text, re.ASCII)
        if not match or abs(int(match[1])) >= (2**53 if match[2] else 2**63):
            raise ValueError("is not an exact 64-bit id")
        return int(match[1])

    def convert(self, cells):
        """Arrow's cells as the model's input. Raises ValueError if Python would refuse one."""
        if self.kind in ("number", "time") and pa.types.is_temporal(cells.type):
            unit = pa.timestamp("us") if self.kind == "time" else pa.duration("us")
            values = as_numbers(cells.cast(unit, safe=False).cast(pa.int64())) / 1e6
        elif self.kind == "number":
            values = as_numbers(cells, self.options.marks).astype(self.dtype)
        elif cells.type in EXACT and (abs(as_numbers(cells)) >= EXACT[cells.type]).any():
            raise ValueError("is a float that may be a rounded id. Save ids as integers or text")
        else:
            distinct = cells.dictionary_encode(null_encoding="encode")
            values = np.array(list(map(self.parse, distinct.dictionary.to_pylist())), self.dtype)
            values = values[distinct.indices.to_numpy()]
        is_real = values.dtype.kind == "f"
        found = {"missing": np.isnan(values) if is_real else values == MISSING[self.kind]}
        if self.known:
            keys = (values.astype(str) if self.kind == "id" else values).tolist()
            found["unknown"] = ~found["missing"] & [key not in self.known for key in keys]
            self.n_unknown += found["unknown"].sum()
        if is_real:
            found |= {"infinite": np.isinf(values), "negative": values < 0, "zero": values == 0}
            found["fractional"] = values > np.floor(values)
        for case in ["infinite", *self.refuses]:
            if np.any(found.get(case, False)):
                raise ValueError(f"is {case}, which the model refuses")
        return values

    def read(self, cells, first_row):
        """The same, with an error that names the first bad cell."""
        try:
            return self.convert(cells)
        except (ValueError, pa.ArrowException) as error:
            if len(cells) == 1:
                place = f"column {self.name!r}, row {first_row}"
                raise ValueError(f"{place}: {cells[0].as_py()!r} {error}.") from None
        half = len(cells) // 2
        self.read(cells[:half], first_row)
        return self.read(cells[half:], first_row + half)


class Model:
    """A session, and what its file says of its inputs and outputs."""

    def __init__(self, options):
        try:
            self.session = onnxruntime.InferenceSession(options.model)
        except Exception as error:  # onnxruntime's errors share no other base class
            sys.exit(f"error: {options.model} does not load as an ONNX model: {error}")
        texts = self.session.get_modelmeta().custom_metadata_map
        if "history" in texts:
            sys.exit(f'error: {options.model} takes a history. Export it with history="stored".')
        self.metadata = {key: json.loads(texts[key]) for key in METADATA if key in texts}
        self.inputs = self.session.get_inputs()
        dtypes = [DTYPES[x.type[7:-1]] for x in self.inputs for _ in range(x.shape[1])]
        described = self.metadata.get("inputs", [{}] * len(dtypes))
        names = (
            options.columns or self.metadata.get("columns") or [d.get("name") for d in described]
        )
        if options.columns and len(self.metadata.get("disturbances", [])) == len(names):
            self.metadata["disturbances"] = names
        if None in names or len(names) != len(dtypes):
            raise ValueError(f"name the model's {len(dtypes)} columns, in order, with --columns.")
        self.columns = list(map(Column, names, dtypes, described, repeat(options)))
        self.used = [column for column in self.columns if column.kind != "unused"]

    def titles(self, output, values):
        """The name of each column of an output, with its target's name for its number."""
        stem, target = re.fullmatch(r"(.*?)(?:_(\d+))?", output).groups()
        targets = self.metadata.get("target_names")
        title = f"{stem}_{targets[int(target)]}" if target and targets else output
        names = self.metadata.get("classes" if stem == "probabilities" else stem)
        names = names[int(target)] if names and target else names
        titles = (f"{title}_{name}" for name in names or count(1 if "top_" in stem else 0))
        return [title] if values.ndim == 1 else list(islice(titles, values.shape[1]))

    def score(self, batch, first_row):
        """The outputs, a column for each class or disturbance."""
        read = {column: column.read(batch[column.name], first_row) for column in self.used}
        blank = np.full(len(batch), "0")  # for an input that the graph does not use
        arrays = (read[c] if c in read else blank.astype(c.dtype) for c in self.columns)
        feed = {x.name: np.column_stack(list(islice(arrays, x.shape[1]))) for x in self.inputs}
        results = {}
        names = [output.name for output in self.session.get_outputs()]
        for name, values in zip(names, self.session.run(names, feed), strict=True):
            if "probabilities" in name and not (has_class := values.sum(axis=1) > 0).all():
                row = first_row + has_class.argmin()
                raise ValueError(f"row {row} leaves no class possible, or a step cannot take it.")
            results.update(zip(self.titles(name, values), np.atleast_2d(values.T), strict=True))
        return results


def locate(name, header):
    """Where a column is. Case and outer spaces only break a tie."""
    found = [k for k, title in enumerate(header) if title == name]
    found = found or [k for k, title in enumerate(header) if loose(title) == loose(name)]
    if len(found) != 1:
        raise ValueError(f"it has {len(found) or 'no'} columns named {name!r}: {header[:20]}.")
    return found[0]


def open_parquet(options, wanted, numeric):
    """The file's batches, and where the wanted columns are in them."""
    file = pq.ParquetFile(options.input)
    titles = [file.schema_arrow.names[locate(name, file.schema_arrow.names)] for name in wanted]
    return file.iter_batches(options.batch_size, columns=list(set(titles))), titles


def find_header(lines, wanted, options):
    """The delimiter and the line that show most of the columns' names, and the rows from there."""
    names = set(map(loose, wanted))
    best = (-1, ",", 0, [[]])
    for delimiter in options.delimiter or ",;\t|":
        reader = csv.reader(lines, delimiter=delimiter)
        rows = [(reader.line_num, row) for row in reader if reader.line_num > options.skip_rows]
        for k, (n_lines, row) in enumerate(rows[:MOST_TITLE_ROWS]):
            if (n_found := len(names.intersection(map(loose, row)))) > best[0]:
                best = (n_found, delimiter, n_lines, [row for _, row in rows[k:]])
    return best[1:]


def find_marks(cells, delimiter):
    """The decimal mark that these numbers show, and the thousands mark if they show it too."""
    marked = [cell.strip() for cell in cells if re.search(r"\d[.,]\d", cell)]
    clear = next((cell for cell in marked if not re.fullmatch(GROUPED, cell)), "")
    if delimiter == ";" and marked and not clear:
        raise ValueError(f"{marked[0]!r} may have decimals or thousands. Give --decimal.")
    decimal = "," if re.fullmatch(r"[^,]*,[^.,]*|[^,]*\.\d+\.\d+", clear) else "."
    has_both = any(len(re.findall("[.,]", cell)) > 1 for cell in marked)
    return MARKS[decimal] if has_both else decimal


def open_csv(options, wanted, numeric):
    """The same, with every cell as text, so that an id such as 007 stays as it is."""
    with io.TextIOWrapper(pa.input_stream(options.input), options.encoding, newline="") as file:
        lines = list(islice(file, options.skip_rows + HEAD_LINES))
        delimiter, n_lines, (header, *rows) = find_header(lines, wanted, options)
        places = [locate(name, header) for name in wanted]
        # Arrow has no strict mode, and would take all the lines after an open quote for one cell.
        reader = csv.reader(chain(lines[n_lines:], file), delimiter=delimiter, strict=True)
        line = 0
        try:
            for _ in reader:
                line = reader.line_num
        except csv.Error as error:
            raise ValueError(f"line {n_lines + line + 1} has a stray quote ({error}).") from None
    numbers = [row[k] for k in map(locate, numeric, repeat(header)) for row in rows if row[k:]]
    titles = [str(k) for k in range(len(header))]
    reading = pa_csv.ReadOptions(skip_rows=n_lines, column_names=titles, encoding=options.encoding)
    parsing = pa_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True)
    parsing.ignore_empty_lines = len(header) > 1  # in one column, an empty line is a missing value
    parsing.invalid_row_handler = lambda row: "error" if row.text.strip() else "skip"
    as_text = pa_csv.ConvertOptions(column_types=dict.fromkeys(titles, pa.string()))
    batches = pa_csv.open_csv(options.input, reading, parsing, as_text) if rows else []
    options.marks = MARKS.get(options.decimal) or find_marks(numbers, delimiter)
    return batches, places


def as_plain_text(cells):
    """Put an apostrophe before any text that a spreadsheet would take for a formula."""
    if cells.type not in (pa.string(), pa.large_string(), pa.string_view()):
        return cells
    return pc.replace_substring_regex(cells.cast(pa.string()), FORMULA, r"'\1")


def scored_batches(model, options):
    """The kept columns and the outputs, a batch at a time."""
    with options.input.open("rb") as file:
        is_parquet = file.read(len(PARQUET_START)) == PARQUET_START
    open_file = open_parquet if is_parquet or options.input.suffix == ".parquet" else open_csv
    wanted = list(dict.fromkeys([c.name for c in model.used or model.columns] + options.keep))
    numeric = [column.name for column in model.used if column.kind == "number"]
    blocks, places = open_file(options, wanted, numeric)
    if "lags" in model.metadata and (blocks := list(blocks)):  # a row needs those before it
        blocks = [pa.concat_batches(blocks)]
        options.batch_size = len(blocks[0])
    n_rows = 0
    for block in blocks:
        columns = [block[place] for place in places]
        columns = [c.dictionary_decode() if pa.types.is_dictionary(c.type) else c for c in columns]
        for start in range(0, len(block), options.batch_size):
            batch = pa.record_batch(columns, names=wanted).slice(start, options.batch_size)
            scores = model.score(batch, n_rows + 1)
            kept = {f"input_{n}" if n in scores else n: batch[n] for n in options.keep}
            yield pa.record_batch(kept | scores)
            n_rows += len(batch)
            print(f"\r{n_rows:,} rows scored", end="", file=sys.stderr, flush=True)
    if not n_rows:
        raise ValueError("it has no rows.")


def write(batches, path):
    """Write Parquet or CSV."""
    first = next(batches)
    with pa.output_stream(path) as sink:  # which compresses as the suffix says
        if path.suffix == ".parquet":
            with pq.ParquetWriter(sink, first.schema) as writer:
                for batch in chain([first], batches):
                    writer.write_batch(batch)
            return
        names = as_plain_text(pa.array(first.column_names)).to_pylist()
        for batch in chain([first], batches):
            plain = pa.record_batch(list(map(as_plain_text, batch.columns)), names=names)
            pa_csv.write_csv(plain, sink, pa_csv.WriteOptions(include_header=batch is first))


def score_file(options):
    """Write to a temporary file beside the output, which takes its place when it is whole."""
    model = Model(options)
    output = options.output.resolve()
    if output in (options.input.resolve(), options.model.resolve()):
        raise ValueError("the output would overwrite the input.")
    if output.suffix.lower() in (".zip", ".xz", ".xlsx"):
        raise ValueError("the output can be .parquet or CSV, and CSV can be .gz, .bz2 or .zst.")
    with tempfile.TemporaryDirectory(dir=output.parent) as folder:
        partial = Path(folder, output.name.lower())
        write(scored_batches(model, options), partial)
        if output.exists():  # who may read it does not change
            if partial.stat().st_gid != output.stat().st_gid:
                shutil.chown(partial, group=output.stat().st_gid)
            shutil.copymode(output, partial)
        partial.replace(output)
    print(file=sys.stderr)
    for c in (column for column in model.used if column.n_unknown):
        print(f"note: {c.n_unknown:,} row(s) have a {c.name!r} new to the model", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a file from sklearn_bcs.onnx.to_onnx")
    add("input", type=Path, help="a .parquet file, or CSV with a header")
    add("output", type=Path, help="a .parquet file, or CSV")
    add("--keep", nargs="+", default=[], metavar="COLUMN", help="input columns to copy")
    add("--columns", nargs="+", metavar="COLUMN", help="for a model fitted without names")
    add("--delimiter", help="if not a comma, semicolon, tab or bar")
    add("--decimal", choices=".,", help="the decimal mark, if the numbers do not show it")
    add("--time-format", help="a pattern of strptime, such as %%d/%%m/%%Y")
    add("--exact-text", action="store_true", help="pass text on as it is written")
    add("--encoding", default="utf-8-sig", help="such as cp1252 or utf-16")
    add("--skip-rows", type=int, default=0, help="lines in which not to look for the header")
    add("--batch-size", type=int, default=20_000)
    options = parser.parse_args()
    options.marks = MARKS.get(options.decimal, ".")
    csv.field_size_limit(pa_csv.ReadOptions().block_size)
    try:
        score_file(options)
    except UnicodeError as error:
        sys.exit(f"\nerror: {options.input} is not {options.encoding} ({error}). Give --encoding.")
    except (OSError, ValueError, LookupError, TypeError, csv.Error, pa.ArrowException) as error:
        sys.exit(f"\nerror: {options.input}: {error}")


if __name__ == "__main__":
    main()
