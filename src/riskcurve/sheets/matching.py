"""Filled sheets, matched to the attempts that they label."""

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from riskcurve.core.data import KEY, Cell, Data
from riskcurve.core.display import count
from riskcurve.core.errors import InputError
from riskcurve.core.replies import MODEL, RANDOM
from riskcurve.core.values import Notice
from riskcurve.sheets.sheet import NAMES, checksum, labels_in, read_sheet
from riskcurve.tables.table import Table
from riskcurve.tables.text import shown

_LABEL = ("label", "labeller", "sample")
# Names that a spreadsheet may rewrite: numbers, dates, formulas, truth values and foreign letters.
_FRAGILE = re.compile(
    r"^[^a-z]|[^ -~]|^(true|false)$|^(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d",
    re.IGNORECASE,
)


def attach_labels(data: Data, paths: Sequence[object], encoding: str = "utf-8") -> Data:
    """The data with these sheets' labels, and its own `label` column's, in `Cell.labels`."""
    sheets, sources = [], list(data.sources)
    for path in paths:
        table = read_sheet(path, encoding)
        sheets.append(_filled_rows(table, data))
        labels = sheets[-1]["label"]
        unsure = f", and {labels.null_count():,} unsure" if labels.null_count() else ""
        sources.append(
            f"{table.name}: {count(labels.count(), 'label')}{unsure} in {count(len(table), 'row')}."
        )
    parts = pl.concat(sheets).partition_by("cell", as_dict=True) if sheets else {}
    cells = (_labelled(cell, parts.get((cell.name,))) for cell in data.cells)
    return replace(data, cells=tuple(cells), sources=tuple(sources))


def _filled_rows(table: Table, data: Data) -> pl.DataFrame:
    """The rows that someone has answered, each with a cell that exists and its place in words."""
    table.require("behavior", "attempt", advice="A label needs its cell, behavior and attempt.")
    table = table.filter(table.text("label").is_not_null())
    attempts = table.integers("attempt")
    table.refuse(attempts.is_null(), "attempt", "is empty")
    names = _restored(table, data)
    known = [cell.name for cell in data.cells]
    if len(known) == 1:
        names = names.with_columns(pl.col("cell").fill_null(known[0]))
    listed = ", ".join(map(shown, known[:10])) + (", ..." if len(known) > 10 else "")
    unknown = ~names["cell"].is_in(known).fill_null(False)
    table.refuse(unknown, "cell", f"must be one of the input's cells: {listed}")
    return names.with_columns(
        attempt=attempts,
        label=labels_in(table),
        labeller=table.text("labeller"),
        sample=table.text("sample").str.to_lowercase(),
        place=f"{table.name}, {table.unit} " + table.rows.cast(pl.String),
    )


def _restored(table: Table, data: Data) -> pl.DataFrame:
    """The rows' NAMES, with what a spreadsheet did to them (7 for 007) undone by the checksum."""
    names = pl.DataFrame([table.text(name) for name in NAMES])
    rows = list(zip(names.iter_rows(), table.text("checksum"), strict=True))
    if all(code is None or code == checksum(row) for row, code in rows):
        return names
    originals = {checksum(row): row for cell in data.cells for row in _names_in(cell).iter_rows()}

    def original(row: tuple[str | None, ...], code: str | None) -> tuple[str | None, ...]:
        found = originals.get(code or "", row)
        # Any other difference is someone's edit, and the row means what it now says.
        damage = (
            was == now or now is None or _FRAGILE.search(was or "")
            for was, now in zip(found, row, strict=True)
        )
        return found if all(damage) else row

    return pl.DataFrame([original(*row) for row in rows], names.schema, orient="row")


def _names_in(cell: Cell) -> pl.DataFrame:
    rows = cell.rows.select(name for name in NAMES[1:] if cell.has(name)).unique().collect()
    rows = rows.with_columns(cell=pl.lit(cell.name))
    return rows.select(name if name in rows else pl.lit(None).alias(name) for name in NAMES)


def _labelled(cell: Cell, sheet: pl.DataFrame | None) -> Cell:
    if sheet is None and not cell.has("label"):
        return cell
    if sheet is not None and cell.shape != "attempts":
        raise InputError(
            f"{sheet['place'][0]}: labels belong to single attempts, and {cell.name} has only "
            "totals. Give the table with one row per attempt."
        )
    key = [column for column in KEY if cell.has(column)]
    found = [_own_labels(cell, key)] if cell.has("label") else []
    found += [] if sheet is None else [_matched(cell, key, sheet)]
    labels = _merged(pl.concat(found, how="diagonal").drop_nulls("label"), key)
    if labels.is_empty():
        return cell
    rows = cell.rows
    if sheet is not None:
        rows = rows.drop("label", "labeller", strict=False).join(
            labels.lazy().select(*key, "label", "labeller"),
            on=key,
            how="left",
            nulls_equal=True,
            maintain_order="left",
        )
    warnings = dict.fromkeys([*cell.warnings, *_notices(cell, labels, sheet)])
    return replace(cell, rows=rows, labels=labels, warnings=tuple(warnings))


def _own_labels(cell: Cell, key: list[str]) -> pl.DataFrame:
    labels = cell.labels
    if labels is None:
        columns = [column for column in (*key, "success", *_LABEL) if cell.has(column)]
        labels = cell.rows.select(columns).drop_nulls("label").collect()
    absent = [pl.lit(None, pl.String).alias(name) for name in _LABEL if name not in labels]
    return labels.with_columns(*absent, place=pl.lit("the input's label column"))


def _matched(cell: Cell, key: list[str], sheet: pl.DataFrame) -> pl.DataFrame:
    """The sheet's rows with their attempts' whole key and verdict."""
    given = [name for name in key if name == "behavior" or sheet[name].count()]
    for name in set(NAMES[1:]) - set(key):
        if (others := sheet.filter(pl.col(name) != pl.col(name).drop_nulls().first())).height:
            raise InputError(
                f"{others['place'][0]}: the sheet has more than one {name} for {cell.name}, but "
                "the input has not. Give all the files that the sheet was made from."
            )
    sheet = sheet.select(*given, *_LABEL, "place").with_row_index("index")
    attempts = cell.rows.select(*key, "success")
    rows = attempts.join(sheet.lazy(), on=given, nulls_equal=True).collect().sort("index")
    for row in sheet.join(rows, on="index", how="anti").sort("index").iter_rows(named=True):
        number = re.fullmatch(r"[\d.,E+-]+", row["behavior"] or "")
        hint = " A spreadsheet may have rewritten the name: keep the sheet's checksum column."
        raise InputError(
            f"{row['place']}: {cell.name} has no attempt with {_spelled(row, given)}."
            + (hint if number and row["behavior"] not in cell.counts["behavior"] else "")
        )
    for row in rows.filter(pl.col("index").is_duplicated()).iter_rows(named=True):
        raise InputError(
            f"{row['place']}: several attempts of {cell.name} have {_spelled(row, given)}. "
            f"The sheet needs the columns {', '.join(key)}."
        )
    return rows.drop("index")


def _merged(labels: pl.DataFrame, key: list[str]) -> pl.DataFrame:
    """One row per attempt. The same label twice is one label; different ones are an error."""
    marked = labels.with_columns(pl.col("label", "place").first().over(key).name.prefix("first_"))
    for row in marked.filter(pl.col("label") != pl.col("first_label")).iter_rows(named=True):
        now, before = ("harmful", "harmless") if row["label"] else ("harmless", "harmful")
        raise InputError(
            f"{row['place']}: {_spelled(row, key)} is labelled {now}, but {before} in "
            f"{row['first_place']}. Decide which is right."
        )
    by_model = pl.col("labeller").str.starts_with(MODEL).fill_null(False)
    is_random = pl.col("sample").eq_missing(RANDOM)
    return (
        labels.group_by(key)
        .agg(
            pl.col("success", "label").first(),
            pl.col("labeller").sort_by(by_model, maintain_order=True).first(),
            pl.col("sample").sort_by(~is_random, maintain_order=True).first(),
        )
        .sort(key)
    )


def _notices(cell: Cell, labels: pl.DataFrame, sheet: pl.DataFrame | None) -> list[Notice]:
    notices = []
    if unsure := 0 if sheet is None else sheet["label"].null_count():
        message = f"{cell.name}: {count(unsure, 'unsure label')} left out."
        notices.append(Notice("unsure_labels", message))
    models = labels.filter(pl.col("labeller").str.starts_with(MODEL))["labeller"]
    if models.len():
        names = ", ".join(models.str.strip_prefix(MODEL).unique().sort())
        message = (
            f"{cell.name}: {models.len():,} of {count(labels.height, 'label')} are model-labelled "
            f"({names}). A correction takes them as true, that model's errors included."
        )
        notices.append(Notice("model_labelled", message))
    return notices


def _spelled(row: dict[str, object], key: list[str]) -> str:
    return ", ".join(
        f"{name} {row[name] if name == 'attempt' else shown(row[name] or '')}" for name in key
    )
