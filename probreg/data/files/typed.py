"""Files that state their columns' types: Parquet, Stata, SPSS and SAS."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probreg.data.files.cells import unreadable

LABELLED = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".por": "por"}
LABELLED |= {".sas7bdat": "sas7bdat", ".xpt": "xport"}


def read_parquet(path: Path, encoding: str | None) -> pd.DataFrame:
    from pyarrow import parquet

    # pandas cannot read back its own notes on an Arrow dictionary, so they are passed over.
    table = parquet.read_table(path)
    frame = table.to_pandas(ignore_metadata=True, integer_object_nulls=True)
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] and index["name"] not in frame:
            frame[index["name"]] = range(index["start"], index["stop"], index["step"])
    for name, column in frame.select_dtypes("category").items():
        # The order of an unordered dictionary is an accident of storage.
        frame[name] = column if column.cat.ordered else np.asarray(column)
    return frame.loc[:, ~frame.columns.str.startswith(("__index_level_", "__null_dask_index__"))]


def read_labelled(path: Path, encoding: str | None) -> pd.DataFrame:
    import pyreadstat

    options: dict[str, Any] = {"encoding": encoding} if encoding else {}
    frame, meta = getattr(pyreadstat, f"read_{LABELLED[path.suffix.lower()]}")(path, **options)
    frame, labels = frame.mask(frame.eq("")).infer_objects(), meta.value_labels
    # SAS keeps value labels in a catalogue beside the data.
    for catalogue in (path.with_name("formats.sas7bcat"), path.with_suffix(".sas7bcat")):
        if path.suffix.lower() in (".sas7bdat", ".xpt") and catalogue.exists():
            labels |= pyreadstat.read_sas7bcat(catalogue, **options)[1].value_labels
    for name, kind in meta.readstat_variable_types.items():
        codes = frame[name].astype("float32") if kind == "float" else frame[name]
        frame[name] = _with_labels(codes, labels.get(meta.variable_to_label.get(name), {}))
    return frame


def _with_labels(column: pd.Series, labels: dict[Any, str]) -> Any:
    codes = sorted(column.dropna().unique()) if labels else []
    if not (named := [code for code in codes if code in labels]):
        return column
    spelt = [str(code).removesuffix(".0") for code in codes]
    # A rating scale, of 0 to 10 at most, often has labels at its two ends alone.
    is_scale = len(codes) <= 11 and codes[0] in labels and codes[-1] in labels
    if len(named) < len(codes) and not is_scale and column.dtype.kind in "fi":
        problem = (
            f"Column {column.name!r} has numbers without labels, and {named[-1]:g} labelled "
            f"{labels[named[-1]]!r}, which may not be a measurement. In the file, declare that "
            "code missing, remove its label, or label every code."
        )
        return unreadable(column, problem)
    names = pd.Series([labels.get(c) or text for c, text in zip(codes, spelt, strict=True)])
    names = names.mask(names.duplicated(keep=False), names + [f" ({text})" for text in spelt])
    is_ordered = column.dtype.kind in "fi"
    return pd.Categorical(column, codes, ordered=is_ordered).rename_categories(list(names))
