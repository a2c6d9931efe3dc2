import csv

import numpy as np
import pandas as pd
import pytest

from qkern.errors import TooLargeError
from qkern.io.tables import Reading, layout, sources
from qkern.io.tables.dataset import features_for, training_set
from qkern.io.tables.sources import open_table
from qkern.io.tables.table import DataError

CLEAN = "length,mass,kind\n5.1,1200.5,rosé\n-4.9,980,007\n0.25,15,NA\n6,2,rosé\n"
X = [[5.1, 1200.5], [-4.9, 980], [0.25, 15], [6, 2]]
LABELS = ["rosé", "007", "NA", "rosé"]
FRAME = pd.DataFrame(X, columns=["length", "mass"]).assign(kind=LABELS)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def table(tmp_path, caplog):
    caplog.set_level("INFO", "qkern")

    def opened(content, name="data.csv", **reading):
        path = tmp_path / name
        content(path) if callable(content) else path.write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return open_table(str(path), Reading(**reading))

    return opened


def read(table, target="kind", verbatim=False, **options):
    return training_set(table, Reading(target=target, **options), needs_target=True, verbatim=verbatim)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (CLEAN, ""),
        (GERMAN, ""),
        (GERMAN.replace("1200", "1.200"), ""),
        (CLEAN.replace("1200.5", '"1,200.5"').replace("-", "\u2212"), ""),
        (CLEAN.replace(",", "\t"), ""),
        (CLEAN.replace(",", "  "), ""),
        (CLEAN.replace(",", " , "), ""),
        (CLEAN.replace("\n", ",,\n"), ""),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), ""),
        ("\n" + CLEAN.replace("\n", "\n\n,,\n"), ""),
        (CLEAN.replace("kind", " KIND "), ""),
        (CLEAN.replace("é", "e\u0301", 1), ""),
        ("Samples, spring 2024\n" + CLEAN, "above the table"),
        ("sep=;\nSamples;;\nYear;2024;\n;;\n" + GERMAN, "above the table"),
        (CLEAN + "Source: the lab\n", "below the table"),
        (CLEAN + "Total,2197.5,\n", "below the table"),
        (CLEAN.replace("0.25", "length,mass,kind\n0.25"), "repeat"),
        (FRAME.to_csv(), "ID or index"),
        (FRAME.assign(patient_id=[7, 3, 9, 4]).to_csv(index=False), "'patient_id': it is an ID"),
        (FRAME.assign(site=list("abcd")).to_csv(index=False), "'site': it holds free text"),
        (FRAME.assign(day=["5.1.24", "15.01.2024"] * 2).to_csv(index=False), "'day': it holds free text, IDs or dates"),
        (FRAME.assign(remark=["two\nlines", *"abc"]).to_csv(index=False), "'remark': it holds free"),
        (FRAME.set_index([[1, 1, 2, 2], [1, 2, 1, 2]]).to_csv(), "ID or index"),
        (FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL).replace(",", ", "), ""),
        (CLEAN.replace("\n", "\r"), ""),
        (CLEAN.replace("mass", '"mass\n"'), ""),
        (FRAME.assign(spare=None).to_csv(index=False), "'spare': it is empty"),
    ],
)
def test_text_as_people_save_it(table, content, said, caplog):
    data = read(table(content))
    assert (data.X.to_numpy().tolist(), data.y.tolist(), list(data.X)) == (X, LABELS, ["length", "mass"])
    assert said in caplog.text


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("data.xlsx", lambda path: FRAME.to_excel(path, startrow=2, startcol=1)),
        ("data.parquet", FRAME.set_index(pd.Index([9, 4, 7, 1])).to_parquet),
        ("data.npy", lambda path: np.save(path, FRAME.to_records(index=False, column_dtypes={"kind": "U4"}))),
        (
            "bytes.npy",
            lambda path: np.save(
                path, np.rec.fromarrays([*np.transpose(X), np.char.encode(LABELS)], names=list(FRAME))
            ),
        ),
    ],
)
def test_other_formats(table, name, write):
    data = read(table(write, name))
    assert (data.X.to_numpy().tolist(), data.y.tolist()) == (X, LABELS)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("data.npy", np.save),
        ("data.txt", lambda path, array: np.savetxt(path, array, "%g")),
        ("data.csv", lambda path, array: pd.DataFrame(array).to_csv(path, index=False, float_format="%g")),
    ],
)
def test_without_names_the_last_column_is_the_target(table, name, write):
    data = read(table(lambda path: write(path, np.column_stack([X, [0, 1, 1, 0]])), name), target=None)
    assert (data.X.to_numpy().tolist(), data.y.tolist()) == (X, ["0", "1", "1", "0"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("980", "inf"), "line 3, column 'mass': 'inf' is not"),
        ("".join(f'"{line}"\n' for line in CLEAN.split()), "each whole line in quotes"),
        ("".join(f'"{line}"\r\n' for line in GERMAN.replace("NA", '""NA""').split()), "each whole line in quotes"),
        (FRAME.to_json(orient="records"), "is JSON"),
        ("@relation r\n@attribute a real\n@data\n1,{5}\n", "ARFF.*line 4"),
        ("\n@relation r\n@attribute a {x}\n@data\n'5%'\n", "ARFF.*5% not found.*line 5"),
        ("@relation r\n@attribute a real\n@data\nx\n", "ARFF.*numerical value, at line 4"),
        ("@relation r\n@attribute a relational\n@data\n", "ARFF.*type, at line 2"),
        ("@relation r\n@attribute a real\n@data\n", "is empty"),
        ("1 1:0.5\n0 2:x\n", "cannot be read as a libsvm file"),
        (CLEAN.replace("980", "9_80"), "'9_80' is not"),
        ("a,b,kind\n1,5%,x\n2,6%,y\n", "'5%' is not"),
        (CLEAN.replace("980", "9,80"), "line 3 has 4 cells"),
        (CLEAN.replace("980", '"980'), "unclosed quote"),
        (CLEAN.replace("007", '"007'), "line 3 has a stray or unclosed quote"),
        (CLEAN + 200 * "1,2,x\n" + '1,2,"x\n3,4,y\n', "line 206 has a stray or unclosed quote"),
        ("Title\n\n" + CLEAN + 200 * "1,2,x\n\n" + "1,two,x\n", "line 408, column 'mass': 'two'"),
        (200 * "1,2\n" + "1,2,3\n", "line 201 has 3 cells, but the first lines have 2"),
        ("a,kind\n1,x,\n2,y,3\n", "line 3 has 3 cells, but the header on line 1 has 2"),
        (CLEAN.encode("utf-16"), "--encoding utf-16"),
        ("a,kind\n1,x\n".encode("utf-16-le"), "--encoding utf-16"),
        ("a,kind\n1,x\n2,x\n", "only one class"),
        (CLEAN.replace("mass", "length"), "'length' more than once"),
        (CLEAN.replace("kind", "kinds"), "no column 'kind'.*did you mean 'kinds'"),
        (GERMAN.replace("0,25", "0.25"), "line 4, column 'length'.*decimal mark"),
        ("a;kind\n1.234;x\n2.500;y\n", "'1.234' could have a decimal mark or a thousands mark"),
        ('a,kind\n"1,234",x\n"2,500",y\n', "--decimal"),
        (CLEAN.encode("cp1252"), "--encoding cp1252"),
        ("length,kind\n", "no rows"),
        ("", "is empty"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(table, content, message):
    with pytest.raises(DataError, match=message):
        read(table(content))


@pytest.mark.parametrize("seed", range(40))
def test_arrow_and_the_csv_module_read_the_same(table, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    separator, end = rng.choice([",", ";", "\t"]), rng.choice(["\n", "\r\n"])
    odd = ["", " 7 ", '"8"', '"a""b"', f'"a{separator}b"', f'"a{end}b"', "é", '5"', "1e3", "kind"]
    rows = [
        ["a", "b", "kind"],
        *([str(rng.choice(odd) if rng.random() < 0.1 else 0.5) for _ in "abc"] for _ in range(9)),
    ]
    lines = [separator.join(row) for row in rows]
    lines.insert(rng.integers(1, 11), rng.choice(["", lines[0], 2 * separator, "1"]))
    content = rng.choice(["", "\ufeff", f"Title{end}{end}"]) + end.join(lines) + rng.choice(["", end])

    def cells():
        found = table(content)
        return found.names, list(found.lines), [column.text.to_pylist() for column in found.columns]

    by_arrow = cells()
    monkeypatch.setattr(layout, "_regular_body", lambda *_: None)
    assert by_arrow == cells()


def test_a_regular_file_is_not_read_row_by_row(table, monkeypatch):
    monkeypatch.delattr(layout.Layout, "body")
    assert (
        read(table("\ufeffTitle\r\n" + GERMAN.replace("\n", "\r\n;;\r\n").replace("NA", '"NA"'))).X.to_numpy().tolist()
        == X
    )


def test_columns_of_numbers_that_are_no_features(table, caplog):
    rows = np.arange(12)
    frame = pd.DataFrame({"year": 2024, "probe": rows * 5 % 12, "code": rows**2, "a": np.sin(rows), "kind": rows % 2})
    assert read(table(frame.to_csv(index=False))).X.columns.tolist() == ["code", "a"]
    said = caplog.text
    assert all(text in said for text in ("'year': it is the same", "'probe': it numbers", "used 'code': like an ID"))
    assert read(table(frame.to_csv(index=False)), features=["year", "probe"]).X.columns.tolist() == ["year", "probe"]
    assert read(table(frame.to_csv(index=False, header=False)), target="5").X.columns.tolist() == ["1", "2", "3", "4"]
    assert "used '2': it numbers the rows" in caplog.text


def test_options_settle_what_is_ambiguous(table):
    assert read(table("a;kind\n1.234;x\n2.500;y\n"), decimal=",").X.to_numpy().tolist() == [[1234], [2500]]
    assert read(table(CLEAN.encode("cp1252"), encoding="cp1252")).y.tolist() == LABELS
    assert read(table(CLEAN.replace(",", "\t").encode("utf-16"), encoding="utf-16")).y.tolist() == LABELS
    assert read(table("a,b,c\n" + CLEAN, header_line=2)).X.to_numpy().tolist() == X
    assert read(table(CLEAN.replace("980", "")), drop=["MASS"]).X.columns.tolist() == ["length"]
    assert read(table(CLEAN.replace("mass", "id")), features=["id", "length"]).X.columns.tolist() == ["id", "length"]


def test_two_sheets_of_data_need_a_choice(table):
    def write(path):
        with pd.ExcelWriter(path) as book:
            FRAME[::-1].to_excel(book, sheet_name="old", index=False)
            FRAME.to_excel(book, sheet_name="new", index=False)

    with pytest.raises(DataError, match="'old', 'new'; choose one with --sheet"):
        table(write, "data.xlsx")
    assert read(table(write, "data.xlsx", sheet="new")).X.to_numpy().tolist() == X


@pytest.mark.parametrize("name", ["data.xlsx", "data.parquet", "data.npy"])
def test_damaged_files_are_refused(table, name):
    with pytest.raises(DataError, match="cannot be read as"):
        table(CLEAN, name)


def test_an_oversized_file_is_refused(table, monkeypatch):
    monkeypatch.setattr(sources, "MAX_TEXT_BYTES", 10)
    with pytest.raises(TooLargeError, match="too large"):
        table(CLEAN)


@pytest.mark.parametrize(
    ("targets", "regression"),
    [(["1.0", "2.0", "3.0"] * 4, False), ([0.5, 1.5] * 6, False), (np.arange(12) / 7, True), (range(0, 36, 3), True)],
)
def test_the_task_follows_from_the_target(table, targets, regression):
    content = pd.DataFrame({"a": np.sin(np.arange(12)), "kind": targets}).to_csv(index=False)
    assert read(table(content)).regression == regression
    assert read(table(content), task="classification").y.tolist() == list(map(str, targets))


def test_a_target_that_could_be_either_column_must_be_named(table):
    with pytest.raises(DataError, match="--target"):
        read(table(FRAME[["kind", "length", "mass"]].to_csv(index=False)), target=None)


def test_a_model_finds_its_columns(table):
    def found(content, names, name="data.csv"):
        return np.asarray(features_for(table(content, name), Reading(), names or 2, (), False)).tolist()

    assert found(FRAME[["kind", "mass", "length"]].rename(columns=str.upper).to_csv(), ["length", "mass"]) == X
    assert found(lambda path: np.save(path, X), ["length", "mass"], "data.npy") == X
    assert found(lambda path: np.save(path, np.column_stack([range(4), X])), ["2", "3"], "data.npy") == X
    assert found(CLEAN.replace("007", "seven"), None) == X
    with pytest.raises(DataError, match=r"lacks the model's column\(s\) 'width'"):
        found(CLEAN, ["length", "width"])
    with pytest.raises(DataError, match="needs 2 features"):
        found("1,2,5\n3,4,6\n", ["length", "mass"])
    with pytest.raises(DataError, match="line 3, column 'mass': the cell is empty"):
        found(CLEAN.replace("980", ""), ["length", "mass"])


@pytest.mark.parametrize("mark", ["", "NA", "NaN", "?", "n/a", "#N/A", "NULL", " "])
@pytest.mark.parametrize("content", [CLEAN, GERMAN, FRAME.to_csv(), CLEAN.partition("\n")[2]])
def test_missing_cells_become_nan_even_in_the_first_row(table, content, mark):
    content = content.replace("5,1" if ";" in content else "5.1", mark, 1)
    data = read(table(content), target=None)
    np.testing.assert_array_equal(data.X, [[np.nan, 1200.5], *X[1:]])
    assert data.y.tolist() == LABELS


def test_rows_with_no_target_are_left_out(table, caplog):
    data = read(table(CLEAN.replace("007", "")))
    assert (data.X.to_numpy().tolist(), data.y.tolist()) == ([X[0], *X[2:]], ["rosé", "NA", "rosé"])
    assert "1 row(s) with no target, the first at" in caplog.text
    assert read(table(CLEAN.replace("980", "NA")), "mass", task="regression").y.tolist() == [1200.5, 15, 2]


PASSENGERS = pd.DataFrame(
    {
        "name": [f"Smith, Mr. {letter * 3}" for letter in "abcdefghijklmnopqrstuvwx"],
        "ticket": [f"PC {row}x7" if row % 3 == 0 else str(3000 + 7 * row) for row in range(24)],
        "sailed": ["1912-04-10", "1912-04-11"] * 12,
        "remark": ["was seen on the deck at night", "has not been heard of since then"] * 12,
        "port": ["S", "C", "Q", None] * 6,
        "doors": ["2", "4", "5more"] * 8,
        "deck": [1, 2, 3] * 8,
        "age": [np.nan, *np.arange(23) / 2],
        "kind": ["no", "yes"] * 12,
    }
)


@pytest.mark.parametrize("writer", ["to_csv", "to_excel", "to_parquet"])
def test_categories_are_kept_and_ids_dates_and_free_text_are_not(table, writer):
    name = {"to_csv": "data.csv", "to_excel": "data.xlsx", "to_parquet": "data.parquet"}[writer]
    opened = table(lambda path: getattr(PASSENGERS, writer)(path, index=False), name)
    found = read(opened, target=None).X
    assert list(found) == ["port", "doors", "deck", "age"]
    assert found.iloc[2:4].fillna("gap").to_numpy().tolist() == [["Q", "5more", 3, 0.5], ["gap", "2", 1, 1]]
    assert read(opened, category=["DECK"]).X.deck.tolist()[:2] == ["1", "2"]


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("separator", ",;\t")
def test_a_table_with_no_numbers(table, header, separator):
    frame = pd.DataFrame({"cap": ["flat", "bell", "on Route 66"] * 4, "smell": list("ab") * 6, "kind": list("pe") * 6})
    data = read(table(frame.to_csv(index=False, header=header, sep=separator)), target=None)
    assert np.column_stack(data).tolist() == frame.to_numpy().tolist()


ARFF = """% 1. length runs from 0.1 to 6
@RELATION plants
@ATTRIBUTE 'petal length' REAL
@ATTRIBUTE site {1,2}
@ATTRIBUTE kind {'tall one',short}

@DATA
5.1,1,'tall one'
% a comment
?,2,short
0.25,?,short
6,1,?
"""


@pytest.mark.parametrize(("name", "end"), [("data.arff", "\n"), ("data.txt", "\r\n")])
def test_arff(table, name, end):
    data = read(table(ARFF.replace("\n", end), name))
    assert data.X.fillna(-1).to_dict("list") == {"petal length": [5.1, -1, 0.25], "site": ["1", "2", -1]}
    assert data.y.tolist() == ["tall one", "short", "short"]


@pytest.mark.parametrize("name", ["heart_scale", "data.txt", "data.libsvm"])
def test_libsvm_columns_keep_their_numbers_between_files(table, name):
    data = read(table("# two classes\n-1\n+1 1:0.5 3:-2 \n-1 2:1e-1\n", name), target=None)
    assert (data.X.to_numpy().tolist(), data.y.tolist()) == ([[0, 0, 0], [0.5, 0, -2], [0, 0.1, 0]], ["-1", "1", "-1"])
    new = features_for(table("0 2:7\n", name), Reading(), list(data.X), (), True)
    assert new.to_numpy().tolist() == [[0, 7, 0]]


def test_libsvm_numbered_from_zero_stays_so_in_a_file_without_feature_zero(table):
    names = list(read(table("1 0:5 1:6\n0 2:7\n"), target=None).X)
    assert features_for(table("0 1:6 2:7\n"), Reading(), names, (), True).to_numpy().tolist() == [[0, 6, 7]]


def test_a_libsvm_file_too_wide_to_hold_is_refused(table):
    with pytest.raises(TooLargeError):
        table("1 1:1 2000000000:1\n")


def test_samples_for_a_search_stay_as_they_are(table):
    texts = read(table("id,text,kind\n1,0010,a\n2,0100,b\n"), verbatim=True)
    assert texts.X.to_dict("list") == {"text": ["0010", "0100"]}
    rows = np.eye(4)[[0, 1] * 6]
    indicators = read(table(pd.DataFrame(rows).assign(kind=list("ab") * 6).to_csv(index=False)), verbatim=True)
    np.testing.assert_array_equal(indicators.X, rows)


@pytest.mark.parametrize("quote", "'\"")
@pytest.mark.parametrize("separator", [",", ", ", "\t", " ", ",,"])
def test_arff_whose_first_row_has_no_quotes(table, quote, separator):
    head, rows = ARFF.replace("'tall one'", f"{quote}tall one{quote}").split("@DATA\n")
    data = read(table(f"{head}@DATA\n" + f"7,2,short\n{rows}".replace(",", separator), "data.arff"))
    assert data.y.tolist() == ["short", "tall one", "short", "short"]


def test_arff_as_weka_writes_it(table):
    opened = table(
        "@relation\t'a-weka.filters.Remove-R1'\n"
        "@attribute\t'K'\tinteger [1,10]\n"
        "@attribute 'owner\\'s note' string\n"
        "@attribute day date 'yyyy-MM-dd HH:mm'\n"
        "@attribute 'la région' { 'Île de France' , Rhône, 'a,b' } % where\n"
        "@attribute kind{low,mid, high}\n"
        "@data\n"
        "2.5, 'it\\'s 5\\%', '2001-04-03 12:12', Rhône, high\n"
        "{1 none,2 ?,4 mid}\n"
        "{0 -1, 1 \"a b\", 2 '2001-05-03 12:59', 3 'a,b'}\n",
        "data.arff",
    )
    assert {
        name: [column[row] for row in range(3)] for name, column in zip(opened.names, opened.columns, strict=True)
    } == {
        "K": ["2.5", "0", "-1"],
        "owner's note": ["it's 5%", "none", "a b"],
        "day": ["2001-04-03 12:12", "", "2001-05-03 12:59"],
        "la région": ["Rhône", "Île de France", "a,b"],
        "kind": ["high", "mid", "low"],
    }
    assert list(read(opened).X) == ["K", "la région"]


@pytest.mark.parametrize(
    ("content", "first_column"),
    [
        ("a,b\n,\n1,2\n\n,\n3,4\n,\n\n", ["", "1", "", "3", ""]),
        ("a\tb\r\n1\t2\r\n\t\r\n\r\n3\t4\r\n", ["1", "", "3"]),
        ('a, b\n1, "2"\n,\n  \n3, 4\n', ["1", "", "3"]),
        ("a,b\n1,2\n,\n3,4\n,\nSource: the lab\n,\n", ["1", "", "3"]),
        ('a\n1\n\n3\n""\n\n', ["1", "", "3", ""]),
        ("a,b\n1,2\n3,4\nNA,\n", ["1", "3", "NA"]),
        ("a,b\nred,2\nblue,4\ngreen,\n", ["red", "blue", "green"]),
    ],
)
def test_rows_of_missing_cells_can_be_kept_and_blank_lines_are_no_rows(content, first_column, tmp_path):
    (tmp_path / "data.csv").write_bytes(content.encode())
    kept = open_table(str(tmp_path / "data.csv"), Reading())
    assert kept.columns[0].text.to_pylist() == first_column
    assert kept.without_empty_rows().columns[0].text.to_pylist() == list(filter(None, first_column))


def test_a_whole_number_is_one_category_and_one_class_however_it_is_written(table):
    data = read(table("g,kind\n2,1.0\n2.0,1\n02,0.0\n1.1,0.0\n1.10,1\n"), category=("g",))
    assert data.X["g"].tolist() == ["2", "2", "02", "1.1", "1.10"]
    assert data.y.tolist() == ["1", "1", "0.0", "0.0", "1"]
