"""Score a CSV or Parquet file with an exported model. Needs only onnxruntime and pyarrow."""

import argparse
import csv
import io
import json
import re
import sys
import tempfile
import unicodedata
import warnings
from collections.abc import Iterator
from itertools import chain, dropwhile, islice
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

TYPES = {
    "tensor(float)": pa.float32(),
    "tensor(double)": pa.float64(),
    "tensor(int64)": pa.int64(),
    "tensor(string)": pa.string(),
}
GAPS = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"])  # among numbers
NO_ID = np.iinfo(np.int64).min
FORMULA = r"^([=+@\t\r]|-[^0-9.]|-[0-9.]+[^0-9.])"  # what a spreadsheet would run


def tidy(text: str) -> str:
    """Text without the differences that nobody sees, or the .0 that a column of floats adds."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", " ".join(unicodedata.normalize("NFC", text).split()))


def loose(text: str) -> str:
    """Text without case, letter width or a final stop."""
    return tidy(unicodedata.normalize("NFKC", text)).casefold().rstrip(".")


class Spellings:
    """The values that the model knows in a text column. It would take any other for a stranger."""

    def __init__(self, name: str, known: list[str]) -> None:
        self.name, self.known, self.n_unknown = name, {*known, ""}, 0
        self.tidied = {tidy(value): value for value in sorted(self.known)}
        self.alike = {loose(value): value for value in sorted(self.known - {""})}

    def mend(self, values: np.ndarray, first_row: int) -> None:
        """Mend spacing and accents in place; stop at a value that may or may not be a known one."""
        for row, value in enumerate(values):
            if value in self.known:
                continue
            if tidy(value) in self.tidied:
                values[row] = self.tidied[tidy(value)]
            elif loose(value) in self.alike:
                raise ValueError(
                    f"column {self.name!r}, row {first_row + row}: the model knows "
                    f"{self.alike[loose(value)]!r}, not {value!r}. Correct it, or give "
                    "--exact-text to score it as a new value."
                )
            else:
                self.n_unknown += 1


class Model:
    """A session, and the columns and classes that its file names."""

    def __init__(self, path: Path, columns: list[str] | None, exact_text: bool) -> None:
        try:
            self.session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no other base class
            sys.exit(f"error: {path} does not load as an ONNX model: {error}")
        self.inputs = self.session.get_inputs()
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.classes, self.targets = (
            json.loads(metadata.get(k, "null")) for k in ("classes", "target_names")
        )
        self.columns = columns or json.loads(metadata.get("columns", "null"))
        self.types = [TYPES[value.type] for value in self.inputs for _ in range(value.shape[1])]
        if not self.columns or len(self.columns) != len(self.types):
            raise ValueError(
                f"name the model's {len(self.types)} columns, in order, with --columns."
            )
        self.accepts_gaps = json.loads(metadata.get("accepts_gaps", "null")) or [True] * len(
            self.types
        )
        categories = [] if exact_text else json.loads(metadata.get("categories", "[]"))
        self.spellings = {
            k: Spellings(self.columns[k], known) for k, known in enumerate(categories) if known
        }

    def score(self, batch: dict[str, pa.Array], first_row: int) -> dict[str, pa.Array]:
        """The outputs, a column for each class or disturbance."""
        arrays = [
            as_input(batch[n], t, n, first_row)
            for n, t in zip(self.columns, self.types, strict=True)
        ]
        for name, array, gaps in zip(self.columns, arrays, self.accepts_gaps, strict=True):
            if (
                array.dtype.kind == "f"
                and (bad := np.isinf(array) | (np.isnan(array) & (not gaps))).any()
            ):
                raise ValueError(
                    f"column {name!r}, row {first_row + bad.argmax()}: "
                    "the model needs a finite number."
                )
        for k, spellings in self.spellings.items():
            spellings.mend(arrays[k], first_row)
        remaining = iter(arrays)
        feed = {
            value.name: np.column_stack(list(islice(remaining, value.shape[1])))
            for value in self.inputs
        }
        results = {}
        for output, values in zip(
            self.session.get_outputs(), self.session.run(None, feed), strict=True
        ):
            if values.ndim == 1:
                results[self.title(output.name)] = pa.array(values)
            else:
                for suffix, column in zip(
                    self.suffixes(output.name, values.shape[1]), values.T, strict=True
                ):
                    results[f"{self.title(output.name)}_{suffix}"] = pa.array(column)
        return results

    def title(self, output: str) -> str:
        """An output's name, with its target's name in place of its number."""
        stem, _, number = output.rpartition("_")
        return (
            f"{stem}_{self.targets[int(number)]}" if number.isdigit() and self.targets else output
        )

    def suffixes(self, output: str, width: int) -> list:
        """What each column of an output stands for."""
        if output.startswith("probabilities") and self.classes:
            return (
                self.classes
                if output == "probabilities"
                else self.classes[int(output.rpartition("_")[2])]
            )
        return (
            self.columns
            if output == "disturbances" and width == len(self.columns)
            else list(range(width))
        )


def as_numbers(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """Text as numbers; true and false are 1 and 0."""
    text = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    text = pc.if_else(pc.is_in(text, GAPS), None, text)
    text = pc.if_else(pc.equal(text, "true"), "1", pc.if_else(pc.equal(text, "false"), "0", text))
    if kind == pa.int64():  # 7.0 is how an id is written from a column that has a gap
        return pc.replace_substring_regex(text, r"^(-?\d{1,15})\.0*$", r"\1").cast(kind)
    return text.cast(pa.float64())


def as_input(column: pa.Array, kind: pa.DataType, name: str, first_row: int) -> np.ndarray:
    """A column in the type that the model takes, with its gaps as the model spells them."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
        bits = 53 if column.type == pa.float64() else 24
        if not pa.types.is_floating(kind) and (pc.max(pc.abs(column)).as_py() or 0) >= 2**bits:
            raise ValueError(
                f"column {name!r} holds ids as floats, which are not exact from 2^{bits}. "
                "Save them as integers or text."
            )
    if kind == pa.string():
        if pa.types.is_floating(column.type):  # as Python spells them, without an exponent
            column = pa.array(
                [v if v is None else repr(v).removesuffix(".0") for v in column.to_pylist()], kind
            )
        return column.cast(kind).fill_null("").to_numpy(zero_copy_only=False)
    if pa.types.is_temporal(column.type):
        raise ValueError(f"column {name!r} holds times, and the model takes numbers.")
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        try:
            column = as_numbers(column.cast(pa.string()), kind)
        except pa.ArrowInvalid:
            for row, value in enumerate(column.to_pylist(), start=first_row):
                try:
                    as_numbers(pa.array([value], pa.string()), kind)
                except pa.ArrowInvalid:
                    raise ValueError(
                        f"column {name!r}, row {row}: {value!r} is not a "
                        f"{'whole ' * (kind == pa.int64())}number. "
                        "Write numbers with a decimal point, and no units or separators."
                    ) from None
    column = column.cast(kind, safe=kind == pa.int64())
    return column.fill_null(NO_ID if kind == pa.int64() else np.nan).to_numpy()


def locate(wanted: list[str], header: list[str]) -> list[int]:
    """Where each wanted column is. A name's case and outer spaces only break a tie."""
    places = []
    for name in wanted:
        found = [k for k, title in enumerate(header) if title == name]
        found = found or [
            k for k, title in enumerate(header) if title.strip().lower() == name.strip().lower()
        ]
        if len(found) != 1:
            raise ValueError(
                f"the file has {len(found) or 'no'} columns named {name!r}. "
                "Its first row, which must "
                f"be the header, has {header[:20]}. See --delimiter and --skip-rows."
            )
        places += found
    return places


def read_parquet(options: argparse.Namespace, wanted: list[str]) -> Iterator[dict[str, pa.Array]]:
    """Batches of the wanted columns."""
    file = pyarrow.parquet.ParquetFile(options.input)
    titles = [file.schema_arrow.names[k] for k in locate(wanted, file.schema_arrow.names)]
    for batch in file.iter_batches(options.batch_size, columns=titles):
        yield {name: batch[title] for name, title in zip(wanted, titles, strict=True)}


def has_values(row: list[str]) -> bool:
    """Whether a row is more than separators. Leaving out one that has cells is reported."""
    if not (filled := bool("".join(row).strip())) and len(row) > 1:
        warnings.warn("rows without any value were left out", stacklevel=1)  # shown once
    return filled


def read_csv(options: argparse.Namespace, wanted: list[str]) -> Iterator[dict[str, pa.Array]]:
    """The same, all as text, so that an id such as 007 stays as it is. Empty rows are left out."""
    with io.TextIOWrapper(pa.input_stream(options.input), options.encoding, newline="") as file:
        text = dropwhile(str.isspace, islice(file, options.skip_rows, None))
        top, names = next(text, ""), {name.strip().lower() for name in wanted}
        delimiter = options.delimiter or max(  # the one that splits the model's names out
            ",;\t|",
            key=lambda mark: len(names & {t.strip(' "\r\n') for t in top.lower().split(mark)}),
        )
        lines = csv.reader(chain([top], text), delimiter=delimiter, strict=True)
        rows = filter(has_values, lines)
        header = next(rows, [])
        places = locate(wanted, header)
        while batch := list(islice(rows, options.batch_size)):
            for row in batch:
                if len(row) < len(header) or any(row[len(header) :]) or row == header:
                    raise ValueError(
                        f"this row does not fit under the header's {len(header)} columns: {row}"
                    )
            yield {
                name: pa.array([row[k] for row in batch])
                for name, k in zip(wanted, places, strict=True)
            }


def as_plain_text(table: pa.Table) -> pa.Table:
    """Put an apostrophe before any text that a spreadsheet would take for a formula."""

    def guard(cells: pa.Array) -> pa.Array:
        return (
            pc.replace_substring_regex(cells, FORMULA, r"'\1")
            if cells.type in (pa.string(), pa.large_string())
            else cells
        )

    return pa.table(
        [guard(column) for column in table.columns],
        names=guard(pa.array(table.column_names)).to_pylist(),
    )


def score_file(options: argparse.Namespace) -> None:
    """Write to a temporary file beside the output, which takes its place when it is whole."""
    model = Model(options.model, options.columns, options.exact_text)
    if options.output.resolve() in (options.input.resolve(), options.model.resolve()):
        raise ValueError("the output would overwrite the input.")
    read = read_parquet if options.input.suffix.lower() == ".parquet" else read_csv
    to_parquet, writer, n_rows = options.output.suffix.lower() == ".parquet", None, 0
    with tempfile.TemporaryDirectory(dir=options.output.parent) as folder:
        partial = Path(folder, "scores")
        for batch in read(options, list(dict.fromkeys([*model.columns, *options.keep]))):
            scores = model.score(batch, n_rows + 1)
            kept = {
                f"input_{name}" if name in scores else name: batch[name] for name in options.keep
            }
            table = pa.table({**kept, **scores})
            table = table if to_parquet else as_plain_text(table)
            writer = writer or (
                pyarrow.parquet.ParquetWriter if to_parquet else pyarrow.csv.CSVWriter
            )(partial, table.schema)
            writer.write_table(table)
            n_rows += len(table)
            print(f"\r{n_rows:,} rows scored", end="", file=sys.stderr, flush=True)
        if writer is None:
            raise ValueError("the file has no rows.")
        writer.close()
        partial.replace(options.output)
    print(file=sys.stderr)
    for column in model.spellings.values():
        if column.n_unknown:
            print(
                f"note: {column.n_unknown:,} row(s) have a {column.name!r} new to the model",
                file=sys.stderr,
            )


def main() -> None:
    """The command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a file from sklearn_bcs.onnx.to_onnx")
    parser.add_argument("input", type=Path, help="a .parquet file, or CSV with a header")
    parser.add_argument("output", type=Path, help="a .parquet file, or CSV")
    parser.add_argument(
        "--keep", nargs="+", default=[], metavar="COLUMN", help="input columns to copy"
    )
    parser.add_argument(
        "--columns", nargs="+", metavar="COLUMN", help="for a model fitted without names"
    )
    parser.add_argument("--delimiter", help="if not a comma, semicolon, tab or bar")
    parser.add_argument("--exact-text", action="store_true", help="pass text on as it is written")
    parser.add_argument("--encoding", default="utf-8-sig", help="such as cp1252 or utf-16")
    parser.add_argument("--skip-rows", type=int, default=0, help="lines above the header")
    parser.add_argument("--batch-size", type=int, default=20_000)
    options = parser.parse_args()
    try:
        score_file(options)
    except UnicodeError as error:
        sys.exit(
            f"\nerror: {options.input} is not {options.encoding} text ({error}). Give --encoding."
        )
    except (OSError, ValueError, LookupError, csv.Error, pa.ArrowException) as error:
        sys.exit(f"\nerror: {options.input}: {error}")


if __name__ == "__main__":
    main()
