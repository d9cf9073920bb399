"""Files as people save them give the clean table, or an error that names the cause."""

import sys

import numpy as np
import pandas as pd
import pytest

from probreg.data.files import read_table
from probreg.errors import DataError, MissingExtraError, ProbregWarning

TABLE = pd.DataFrame(
    {
        "dose": [0.5, 1234.25, np.nan, -2.125, 0.1 + 0.2, 7.0],
        "âge": [30, 41, 52, 63, 74, 85],
        "region": ["NA", "EU", "None", "a, b; c", None, "EU"],
        "ill": [True, False, True, True, False, False],
    }
)
CLEAN = TABLE.to_csv(index=False)
SEMICOLONS = TABLE.to_csv(index=False, sep=";", decimal=",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


def values(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


SAVED = {
    "clean": CLEAN,
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "semicolons and decimal commas": SEMICOLONS,
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "all quoted": TABLE.to_csv(index=False, quoting=1),
    "row names": TABLE.to_csv(),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows lines": CLEAN.replace("\n", "\r\n"),
    "title": "Trial 7, second wave\n\n" + CLEAN,
    "padded title": "Trial 7;;;\nExported;2020;;\n;;;\n" + SEMICOLONS,
    "separator line": "sep=;\n" + SEMICOLONS,
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "spaces": TABLE.to_csv(index=False, sep="\t").replace("\t", " \t\u00a0"),
    "footnote": CLEAN + "\nSource: the registry\n",
    "header again": CLEAN + CLEAN.splitlines()[0],
    "thousands": CLEAN.replace("1234.25", '"1,234.25"'),
    "European thousands": SEMICOLONS.replace("1234,25", "1.234,25"),
    "spaced thousands": SEMICOLONS.replace("1234,25", "1\u202f234,25").replace("-", "−"),
    "capitals": CLEAN.replace("True", "TRUE").replace("False", "FALSE"),
    "another mark for missing": CLEAN.replace("\n,52", "\nNaN,52"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_form_gives_the_clean_table(read, form):
    frame = read(SAVED[form])
    assert values(frame) == values(TABLE)
    assert [dtype.kind for dtype in frame.dtypes] == list("fiOb")


def test_excel_and_parquet_give_the_clean_table(tmp_path):
    table = TABLE.round(3)
    table.to_parquet(tmp_path / "a.parquet")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Notes": ["See the next sheet"]}).to_excel(book, sheet_name="a", index=False)
        table.to_excel(book, sheet_name="b", index=False, startrow=2, startcol=1)
        book.sheets["b"]["A1"] = "Trial 7"
    for name in ("a.parquet", "a.xlsx"):
        assert values(read_table(tmp_path / name)) == values(table)


def test_a_workbook_with_two_tables_is_ambiguous(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        for year in ("2020", "2021"):
            TABLE.to_excel(book, sheet_name=year)
    with pytest.raises(DataError, match="several sheets.*'2020', '2021'"):
        read_table(tmp_path / "a.xlsx")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_asked_for(read, encoding):
    with pytest.raises(DataError, match="--encoding"):
        read(CLEAN.encode(encoding))
    assert values(read(CLEAN.encode(encoding), encoding=encoding)) == values(TABLE)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,z\n1.234,1\n", 1.234),
        ("x;z\n1,234;0,5\n", 1.234),
        ("x;z\n1.234;0,5\n", 1234),
        ("x;z\n1,234;0.5\n", 1234),
        ("x;z\n1,234;1\n0,125;1\n", 1.234),
        ("x;z\n1,234;1\n1,234,567;1\n", 1234),
    ],
)
def test_the_rest_of_the_file_settles_a_separator(read, text, expected):
    assert read(text).x.iloc[0] == expected


def test_an_ambiguous_column_that_is_not_needed_stays_text(read):
    frame = read("x;z\n1,234;1\n", needed=lambda name: name == "z")
    assert values(frame) == {"x": ["1,234"], "z": [1]}


def test_na_is_missing_among_labels_only_where_the_file_shows_it(read):
    assert values(read('"x","g"\n1,NA\n2,"EU"\n'))["g"] == [None, "EU"]
    assert values(read("x,g\n1,NA\n2,EU\n"))["g"] == ["NA", "EU"]
    with pytest.warns(ProbregWarning, match="'NA' in column 'g' is read as missing"):
        assert values(read("x,g\n1,NA\nNA,EU\n")) == {"x": [1, None], "g": [None, "EU"]}


def test_long_codes_and_none_among_numbers_stay_text(read):
    frame = read("id,n\n12345678901234567,1\n12345678901234568,None\n")
    assert values(frame) == {"id": ["12345678901234567", "12345678901234568"], "n": ["1", "None"]}


def test_rows_are_indexed_by_line(read):
    assert list(read("Title\n\nx,y\n1,2\n\n3,4\n").index) == [4, 6]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        ("x,y\n", "no rows"),
        ('x,y\n12,0\n"1,234",1\n', "Line 3 has '1,234' in column 'x'.*1234 or 1.234"),
        ('x,y\n1.234,"1,2"\n', "Line 2 has '1.234'"),
        ("x;y\n1.234;1\n", "Line 2 has '1.234'"),
        ("x,y\n1,0\n1,5,1\n2,1\n", "Line 3 has '1' in column 3"),
        ("x,y,z\n1,0,1\n5,1\n2,1,0\n", "Line 3 has 2 cells"),
        ('x,y\n1,"a\n2,b\n3,c\n', "quotation mark"),
        ("1,0\n2,1\n3,0\n", "Add a header"),
        ("1,a\n2,b\n3,a\n", "Add a header"),
        ("x,x,y\n1,2,0\n", "several columns the name 'x'"),
        ("x,y\nkg,cm\n1,0\n2,1\n3,0\n", "Line 2 has text"),
        ("g,n\na,1\nb,2\nTotal,3\n", "Line 4.*totals"),
    ],
)
def test_a_bad_file_names_its_cause(read, text, cause):
    with pytest.raises(DataError, match=cause):
        read(text)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a.xlsx", "not a readable Excel"),
        ("a.parquet", "not a readable Parquet"),
        ("a.xls", "xlsx"),
    ],
)
def test_a_file_that_is_not_what_its_name_says(read, name, cause):
    with pytest.raises(DataError, match=cause):
        read(CLEAN, name)


def test_a_missing_file_encoding_or_extra_is_named(read, tmp_path, monkeypatch):
    with pytest.raises(DataError, match="absent.csv cannot be read"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(DataError, match="no encoding 'latin-99'"):
        read(CLEAN, encoding="latin-99")
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(MissingExtraError, match=r"\[files\]"):
        read(CLEAN, "a.xlsx")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["(1.5)", "2", "(1,234.5)"], [-1.5, 2, -1234.5]),
        (["1,5-", "2", "1.234,5-"], [-1.5, 2, -1234.5]),
        (["１２", "－３．５", "4"], [12, -3.5, 4]),
        (["１", "２", "１"], [1, 2, 1]),
        (["(20)", *map(str, range(10))], [-20, *range(10)]),
        (["１群", "２群", "10²"], ["１群", "２群", "10²"]),
    ],
)
def test_accountants_negatives_and_full_width_digits_are_numbers(read, cells, expected):
    assert list(read("x;z\n" + "".join(f"{cell};1\n" for cell in cells)).x) == expected


def test_a_few_marked_whole_numbers_may_be_labels(read):
    with pytest.raises(DataError, match=r"Line 3 has '\(1\)'.*may be -1 or a label"):
        read("x,z\n0,1\n(1),1\n1,1\n")
    with pytest.warns(ProbregWarning, match="'0-' in column 'x', which is read as a label"):
        assert list(read("x,z\n0-,1\n5-,1\n10-,1\n").x) == ["0-", "5-", "10-"]
