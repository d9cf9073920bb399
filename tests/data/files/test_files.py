"""Files as people save them give the clean table, or an error that names the cause."""

import gzip
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from pyarrow import parquet

import probreg as pr
from probreg import DataError, MissingExtraError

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
        return pr.read(path, **options)

    return read


def values(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


def use(frame, term="x"):
    return pr.Model(f"outcome ~ {term}", frame.assign(outcome=np.arange(len(frame)) % 2))


def workbook(path, cells):
    book = openpyxl.Workbook()
    for row in [("x", "z"), *((cell, 1) for cell in cells)]:
        book.active.append(row)
    book.save(path)
    return path


SAVED = {
    "clean": CLEAN,
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "semicolons and decimal commas": SEMICOLONS,
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "all quoted": TABLE.to_csv(index=False, quoting=1),
    "row names": TABLE.to_csv(),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows lines": CLEAN.replace("\n", "\r\n"),
    "old Mac lines": CLEAN.replace("\n", "\r"),
    "accents apart from their letters": CLEAN.replace("â", "a\u0302"),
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
        assert values(pr.read(tmp_path / name)) == values(table)


def test_a_workbook_with_two_tables_is_ambiguous(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        for year in ("2020", "2021"):
            TABLE.to_excel(book, sheet_name=year)
    with pytest.raises(DataError, match="several sheets.*'2020', '2021'"):
        pr.read(tmp_path / "a.xlsx")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("label", [*"éñü€µ", "Zoë’s 5 µg"])
def test_excels_encodings_need_no_flag(read, encoding, label):
    assert values(read(f"x\tg\r\n1\t{label}\r\n".encode(encoding))) == {"x": [1], "g": [label]}


@pytest.mark.parametrize("encoding", ["cp1250", "utf-16-le"])
def test_another_encoding_can_be_named(read, encoding):
    content = "x,g\n1,Łódź ť\n".encode(encoding)
    with pytest.raises(DataError, match="--encoding"):
        read(content)
    assert read(content, encoding=encoding).g[0] == "Łódź ť"


def test_gzip(read):
    assert values(read(gzip.compress(SEMICOLONS.encode("cp1252")), "a.csv.gz")) == values(TABLE)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,z\n1.234,1\n", 1.234),
        ("x\tz\n1.234\t0.5\n", 1.234),
        ("x;z\n1,234;0,5\n", 1.234),
        ("x;z\n1.234;0,5\n", 1234),
        ("x;z\n1,234;0.5\n", 1234),
        ("x;z\n1,234;1\n0,125;1\n", 1.234),
        ("x;z\n1,234;1\n1,234,567;1\n", 1234),
    ],
)
def test_the_rest_of_the_file_settles_a_separator(read, text, expected):
    assert read(text).x.iloc[0] == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('x,z\n12,0\n"1,234",1\n', "Line 3 has '1,234' in column 'x'.*1234 or 1.234"),
        ('x,z\n1.234,"1,2"\n2,0\n', "Line 2 has '1.234'"),
        *((f"x{d}z\n936{d}0\n1.064{d}1\n1.377{d}2\n", "Line 3.*1064 or 1.064") for d in ";\t|"),
        ("x,z\n0,1\n(1),2\n1,1\n", r"Line 3 has '\(1\)'.*may be -1 or a label"),
        ("x,z\n$5,0\n€6,1\n", "Line 3 has '€6'.*another unit"),
        ("x,z\n5%,0\n0.1,1\n", "Line 3 has '0.1'.*another unit"),
        ("x,z\na,0\n#REF!,1\n", "Line 3 has '#REF!'.*formula"),
    ],
)
def test_an_ambiguous_column_stops_only_a_model_that_uses_it(read, text, cause):
    frame = read(text)
    assert use(frame, "z").classes == [0, 1]
    for term in ("x", "C(x)", "np.log(x)", "I(x == 1)", "."):
        with pytest.raises(DataError, match=cause):
            use(frame, term)


def test_an_ambiguous_column_stays_so_until_it_is_converted(read):
    frame = read("x;z\n936;0\n1.064;1\n1.377;2\n")
    moved = pd.concat([frame, frame]).merge(frame[["z"]]).rename(columns={"x": "w"})
    with pytest.raises(DataError, match="1064 or 1.064"):
        use(moved.sort_values("w").drop_duplicates(), "w")
    assert list(frame.x.astype(str)) == ["936", "1.064", "1.377"]


@pytest.mark.parametrize("mark", ["?", "n/a", "N/A", "nan", "NULL", "#N/A", "."])
def test_a_plain_mark_among_labels_is_missing(read, mark):
    assert values(read(f"x,g\n1,{mark}\n2,no\n3,yes\n"))["g"] == [None, "no", "yes"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"x","g"\n1,NA\n2,"EU"\n', [None, "EU"]),
        ('"x","g"\n1,NA\n2,"NA"\nNA,"a,NA,b"\n', [None, "NA", "a,NA,b"]),
        ("x,g\n1,NA\nNA,yes\n", [None, "yes"]),
        ("x,g\n1,NA\n2,EU\n", ["NA", "EU"]),
        ("x,g\n1,NA\nNA,EU\n", ["NA", "EU"]),
        ("x,g\n1,null\n2,present\n", ["null", "present"]),
    ],
)
def test_na_is_missing_among_labels_only_where_the_file_shows_it(read, text, expected):
    assert values(read(text))["g"] == expected


def test_long_codes_and_none_among_numbers_stay_text(read):
    frame = read("id,n\n12345678901234567,1\n12345678901234568,None\n")
    assert values(frame) == {"id": ["12345678901234567", "12345678901234568"], "n": ["1", "None"]}


def test_rows_are_numbered_as_pandas_numbers_them(read):
    assert list(read("Title\n\nx,y\n1,2\n\n3,4\n").index) == [0, 1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        ("x,y\n", "no rows"),
        ("x,y\n1,0\n1,5,1\n2,1\n", "Line 3 has '1' in column 3"),
        ("x,y,z\n1,0,1\n5,1\n2,1,0\n", "Line 3 has 2 cells"),
        ('x,y\n1,"a\n2,b\n3,c\n', "Line 2 has a stray quot"),
        ('x\tn\ty\n1\ta\t0\n2\t"\t1\n3\tb\t0\n4\t"\t1\n5\tc\t0\n', "Line 3 has a stray quot"),
        ('x,y,n\n1,0,a\n2,1,"tall\n3,0,b\n4,1,6"\n5,0,c\n', "Line 3 has a stray quot"),
        ('n,x,m\na,1,a\nb,2,b\n"tall,3,c\nd,4,6"\n', "Line 4 has a stray quot"),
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
        ("a.xlsx", "cannot be read as a .xlsx file"),
        ("a.parquet", "cannot be read as a .parquet file"),
        ("a.gz", "cannot be read as a .gz file"),
        ("a.dta", "cannot be read as a .dta file"),
        ("a.sas7bdat", "cannot be read as a .sas7bdat file"),
        ("a.xls", "xlsx"),
    ],
)
def test_a_file_that_is_not_what_its_name_says(read, name, cause):
    with pytest.raises(DataError, match=cause):
        read(CLEAN, name)


def test_a_missing_file_encoding_or_extra_is_named(read, tmp_path, monkeypatch):
    with pytest.raises(DataError, match="absent.csv cannot be read"):
        pr.read(tmp_path / "absent.csv")
    with pytest.raises(DataError, match="unknown encoding: latin-99"):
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
        (["5%", "10 %", "-2.5%"], [5, 10, -2.5]),
        (["$1,200.50", "-$3", "($4.25)"], [1200.5, -3, -4.25]),
        (["1.200,50 €", "3 €"], [1200.5, 3]),
        (["<5%", "5-10%", "$$"], ["<5%", "5-10%", "$$"]),
        (["0-", "5-", "10-"], ["0-", "5-", "10-"]),
        (["１群", "２群", "10²"], ["１群", "２群", "10²"]),
    ],
)
def test_numbers_as_people_write_them(read, cells, expected):
    assert list(read("x;z\n" + "".join(f"{cell};1\n" for cell in cells)).x) == expected


def test_line_breaks_and_inches_in_a_cell_are_kept(read):
    frame = read('x,n,y\n1,"12 High St\nLeeds, UK",0\n2,6" tall,1\n3,5",0\n')
    assert list(frame.n) == ["12 High St\nLeeds, UK", '6" tall', '5"']


def test_codes_that_would_be_one_number_stay_apart(read, tmp_path):
    codes = ["1.1", "1.10", "2"]
    assert list(read("z,x\n" + "".join(f'"a","{code}"\n' for code in codes)).x) == codes
    assert list(read('x,z\n"0.0",1\n"-0.0",1\n').x) == [0, 0]
    assert list(pr.read(workbook(tmp_path / "a.xlsx", codes)).x) == codes
    assert list(read("x,z\n1.1,1\n1.10,1\n").x) == [1.1, 1.1]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([1, "#DIV/0!", 2], "Line 3 has '#DIV/0!'"),
        (["a", "#REF!", "b"], "Line 3 has '#REF!'"),
        ([1, "=A2+1", 2], "Line 3 has '#NO SAVED RESULT!'.*formula"),
        (["936", "1.064"], "1064 or 1.064"),
        ([1.064, "2,5"], "Line 2 has '1.064'"),
    ],
)
def test_a_workbooks_doubtful_cells_are_errors(tmp_path, cells, cause):
    with pytest.raises(DataError, match=cause):
        use(pr.read(workbook(tmp_path / "a.xlsx", cells)))


def test_a_formulas_saved_result_is_read(tmp_path):
    path = workbook(tmp_path / "a.xlsx", [1.064, "=A2*2", "=T(1)", "#N/A"])
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            xml = old.read(name).replace(b"A2*2</f>", b"A2*2</f><v>2.128</v>")
            new.writestr(name, xml.replace(b"><f>T(1)", b' t="str"><f>T(1)'))
    assert values(pr.read(tmp_path / "b.xlsx"))["x"] == [1.064, 2.128, None, None]


@pytest.mark.parametrize("through_pandas", [False, True])
@pytest.mark.parametrize(("ordered", "classes"), [(False, ["no", "yes"]), (True, ["yes", "no"])])
def test_only_an_ordered_dictionary_sets_the_order(tmp_path, through_pandas, ordered, classes):
    y = pa.DictionaryArray.from_arrays([0, 1, 1, 0, None], ["yes", "no"], ordered=ordered)
    table = pa.table({"y": y, "x": [1, 2, 3, 4, 5]})
    if through_pandas:
        table = pa.Table.from_pandas(table.to_pandas(types_mapper=pd.ArrowDtype))
    parquet.write_table(table, tmp_path / "a.parquet")
    assert pr.Model("y ~ x", pr.read(tmp_path / "a.parquet")).classes == classes


@pytest.mark.parametrize("index", [pd.Index([7, 3, 4]), pd.RangeIndex(5, 8)])
def test_only_a_named_index_is_a_column(tmp_path, index):
    for name, more in ((None, {}), ("id", {"id": list(index)})):
        pd.DataFrame({"x": [1, 2, 3]}, index.rename(name)).to_parquet(tmp_path / "a.parquet")
        assert values(pr.read(tmp_path / "a.parquet")) == {"x": [1, 2, 3], **more}


@pytest.fixture
def labelled(tmp_path):
    def labelled(codes, labels, suffix="sav", **options):
        write = pyreadstat.write_dta if suffix == "dta" else pyreadstat.write_sav
        path = tmp_path / f"a.{suffix}"
        write(pd.DataFrame({"x": codes}), path, variable_value_labels={"x": labels}, **options)
        return pr.read(path)

    return labelled


@pytest.mark.parametrize(
    ("suffix", "absent", "options"),
    [
        ("sav", 9, {"missing_ranges": {"x": [9]}}),
        ("zsav", 9, {"missing_ranges": {"x": [{"lo": 8, "hi": 9}]}, "compress": True}),
        ("dta", "a", {"missing_user_values": {"x": ["a"]}}),
    ],
)
def test_value_labels_come_in_code_order_without_missing_codes(labelled, suffix, absent, options):
    labels = {3: "high", 1: "low", 2: "médium", absent: "refused"}
    frame = labelled([3, 1, absent, 2], labels, suffix, **options)
    assert values(frame)["x"] == ["high", "low", None, "médium"]
    assert list(frame.x.cat.categories) == ["low", "médium", "high"]


@pytest.mark.parametrize(
    ("codes", "labels", "expected"),
    [
        ([1, 2, 3], {1: "own", 2: "other", 3: "other"}, ["own", "other (2)", "other (3)"]),
        ([1, 2, 3], {1: "never", 3: "always"}, ["never", "2", "always"]),
        ([30, 41, 52], {99: "refused"}, [30, 41, 52]),
        (["m", "", "x"], {"m": "male"}, ["male", None, "x"]),
    ],
)
def test_shared_and_partial_labels(labelled, codes, labels, expected):
    assert values(labelled(codes, labels))["x"] == expected


def test_a_labelled_code_among_measurements_is_not_one_of_them(labelled):
    frame = labelled([30, 41, 99, 52], {99: "refused"})
    with pytest.raises(DataError, match="99 labelled 'refused'.*declare that code missing"):
        use(frame)
    assert list(pd.to_numeric(frame.x.astype(str))) == [30, 41, 99, 52]


def test_statas_single_precision_is_kept(tmp_path):
    pd.DataFrame({"x": np.float32([0.3, 0.4])}).to_stata(tmp_path / "a.dta", write_index=False)
    assert list(pr.read(tmp_path / "a.dta").x > 0.3) == [False, True]


@pytest.mark.parametrize(("suffix", "kind"), [("por", "por"), ("xpt", "xport")])
def test_transport_files(tmp_path, suffix, kind):
    table = pd.DataFrame({"X": [0, 1.5, np.nan], "G": ["a", "", "b"]})
    getattr(pyreadstat, f"write_{kind}")(table, tmp_path / f"a.{suffix}")
    assert values(pr.read(tmp_path / f"a.{suffix}")) == {"X": [0, 1.5, None], "G": ["a", None, "b"]}
