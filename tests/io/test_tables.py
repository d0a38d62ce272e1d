"""A variant of a table reads the same as the clean file, or raises an error with the cause."""

import csv
import io
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fastrpca._io.table_options import TableOptions
from fastrpca._io.tables import regular_text, text
from fastrpca._io.tables.reader import read_table
from fastrpca.datasets import make_matrix

CLEAN = """\
time,site,a,b,c
2024-01-02 10:00,North,1.5,2200.25,-3.5
2024-01-03 10:00,Zürich,2.5,1200.5,-4.25
2024-01-14 10:00,East side,3.75,3200.75,5.5
"""
VALUES = [[1.5, 2200.25, -3.5], [2.5, 1200.5, -4.25], [3.75, 3200.75, 5.5]]
HEADER, BODY = CLEAN.split("\n", 1)
HEADERLESS = "1.5,2200.25,-3.5\n2.5,1200.5,-4.25\n3.75,3200.75,5.5\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(scope="module")
def read_content(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.csv"

    def read_content(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, TableOptions(**options))

    return read_content


def get_labels(table):
    return {column: series.to_list() for column, series in table.labels.items()}


def assert_clean(table):
    np.testing.assert_array_equal(table.values, VALUES)
    assert table.names[:5] == ["time", "site", "a", "b", "c"]
    assert [*table.labels] == [0, 1]
    assert table.labels[1].to_list() == ["North", "Zürich", "East side"]


EQUIVALENT_FILES = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "quoted decimal commas": '"' + GERMAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "thousands commas": CLEAN.replace("2200.25", '"2,200.25"'),
    "thousands points": GERMAN.replace("200,", ".200,"),
    "thousands spaces": GERMAN.replace("200,", "\N{NO-BREAK SPACE}200,"),
    "thousands apostrophes": CLEAN.replace("200.", "'200."),
    "BOM": "\N{BYTE ORDER MARK}" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \n"),
    "rows of delimiters": CLEAN + ",,,,\n,,,,\n",
    "spaces around cells": CLEAN.replace(",", " , "),
    "a delimiter ends each line": CLEAN.replace("\n", ",\n"),
    "a delimiter ends the header": f"{HEADER},\n{BODY}",
    "a delimiter ends the data": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "empty columns end each line": CLEAN.replace("\n", ",,, ,\n"),
    "exponents": CLEAN.replace("2200.25", "2.20025E+03"),
    "percentages": CLEAN.replace("5\n", "5%\n"),
    "German percentages": GERMAN.replace("5\n", "5 %\n"),
    "a space before a quote": CLEAN.replace("North", ' "North"'),
    "a lone CR above the data": CLEAN.replace("c\n", "c\r"),
    "the minus sign": CLEAN.replace(",-", ",\N{MINUS SIGN}"),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_reader_accepts_dialect(read_content, name):
    assert_clean(read_content(EQUIVALENT_FILES[name]))


FILES_WITH_METADATA = {
    "a title": ("Plant 7, second week\n\n" + CLEAN, 1),
    "a padded title": ("Plant 7,,,,\n" + CLEAN, 1),
    "settings": ("Rate,100\nGain,2.5\nRange,10\nOffset,0\n" + CLEAN, 1),
    "padded settings": ("Rate,,100,,\n" + CLEAN, 1),
    "Excel's sep line": ("sep=;\n" + GERMAN, 1),
    "groups": (",,inside,outside,outside\n" + CLEAN, 1),
    "units": (f"{HEADER}\n,,V,A,m/s\n{BODY}", 2),
    "no units": (f"{HEADER}\n,,-,-,-\n{BODY}", 2),
    "totals": (CLEAN + "Total,,7.75,6601.5,-2.25\n", 5),
    "statistics": (CLEAN + "Average,,2.6,2200.5,-0.7\nStd,,1.1,1000,#DIV/0!\nMax,,4,5,6\n", 5),
    "statistics after a spacer": (CLEAN + ",,,,\n,Min,1,2,3\n,Max,4,5,6\n", 6),
    "a source": (CLEAN + "Source: plant historian, table 3, 2024\n", 5),
    "a padded source": (CLEAN + "Source: plant historian,,,,\n", 5),
    "padded notes": (CLEAN + ",,,,\nAll values are hourly means,,,,\n", 6),
    "a row count": (CLEAN + "(3 rows)\n", 5),
}


@pytest.mark.parametrize("name", FILES_WITH_METADATA)
def test_reader_skips_metadata_line_with_warning(read_content, name):
    content, line = FILES_WITH_METADATA[name]
    with pytest.warns(UserWarning, match=f"left out line {line}"):
        assert_clean(read_content(content))


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (HEADERLESS, None),
        ("\N{BYTE ORDER MARK}" + HEADERLESS, None),
        (HEADERLESS.replace(",", "   "), None),
        (HEADERLESS.replace(",", " ").replace(".", ","), None),
        (HEADERLESS.replace(",", ", "), None),
        ("# a b c\n" + HEADERLESS.replace(",", " "), ["a", "b", "c"]),
        ("a,b,2020\n" + HEADERLESS, ["a", "b", "2020"]),
        (
            "a,b,c\n"
            + "".join(f"{index + 1},{row}\n" for index, row in enumerate(HEADERLESS.split())),
            [*"abc"],
        ),
        (
            ",0,1,2\n"
            + "".join(f"{index},{row}\n" for index, row in enumerate(HEADERLESS.split())),
            [*"012"],
        ),
        ("id,7,3,9\n" + "".join(f"5,{row}\n" for row in HEADERLESS.split()), [*"739"]),
    ],
)
def test_reader_accepts_numpy_pandas_and_r_output(read_content, content, names):
    table = read_content(content)
    np.testing.assert_array_equal(table.values, VALUES)
    assert table.has_header == bool(names)
    assert [table.names[column] for column in table.numeric] == (names or [*"123"])


def test_reader_splits_integers_at_commas(read_content):
    assert read_content("100,250,300\n400,500,650\n").values.tolist() == [
        [100, 250, 300],
        [400, 500, 650],
    ]


@pytest.mark.parametrize("marker", ["", " ", "NA", "NaN", "n/a", "#N/A", "NULL", "\\N", "-", "?"])
@pytest.mark.parametrize(("content", "cell"), [(CLEAN, "1.5"), (GERMAN, "1,5")])
def test_reader_parses_missing_markers(read_content, marker, content, cell):
    values = read_content(content.replace(cell, marker)).values
    np.testing.assert_array_equal(values, [[np.nan, *VALUES[0][1:]], *VALUES[1:]])


def test_missing_option_applies_only_to_numeric_columns(read_content):
    content = CLEAN.replace("1.5", "North").replace("2.5", "-9999.0")
    table = read_content(content, missing=["North", "-9999"])
    np.testing.assert_array_equal(table.values[:, 0], [np.nan, np.nan, 3.75])
    assert table.labels[1][0] == "North"


INVALID_FILES = {
    "empty": ("", "it is empty"),
    "only a header": (HEADER, "a single line"),
    "one row": (CLEAN[: CLEAN.index("2024-01-03")], "two rows and two columns"),
    "one column": ("a\n1.5\n2.5\n", "two rows and two columns"),
    "cut short": (CLEAN[:-13], "line 4 .* has 3 cells"),
    "a cell too many": (CLEAN.replace("2.5", "2,5"), "line 3 .* has 6 cells"),
    "bare decimal commas": ("a,b,c\n" + HEADERLESS.replace(".", ","), "line 1 .* has 3 cells"),
    "cut after a label": (CLEAN + "2024-01-15 10:00,West side", "line 5 .* has 2 cells"),
    "a note between rows": (CLEAN + "Restarted\n" + BODY, "line 5 .* has one cell.* --skip 5"),
    "an average above the data": (f"{HEADER}\nMean,,2,3,4\n{BODY}", "'Mean', so .* --skip 2 "),
    "a name or a statistic": (CLEAN + ",Max,1,2,3\n", "'Max', so .* --skip 5 .* --skip 0"),
    "two tables": (CLEAN + CLEAN, "line 5 has 'a' in column 'a'"),
    "an open quote": (CLEAN.replace("North", '"North'), "line 2 has an unmatched quote"),
    "a spreadsheet error": (CLEAN.replace("2.5", "#DIV/0!"), "line 3 has '#DIV/0!' in column 'a'"),
    "infinity": (CLEAN.replace("2.5", "inf"), "line 3 has 'inf'"),
    "overflow": (CLEAN.replace("2.5", "1e999"), "line 3 has '1e999'"),
    "an underscore": (CLEAN.replace("2.5", "2_5"), "line 3 has '2_5'"),
    "both marks": (GERMAN.replace("2,5", "2.5"), "'2.5' .* with the decimal mark ','"),
    "some percentages": ("a,b,c\n1.5,2.5,5%\n3.5,4.5,0.06\n", "'0.06' in column 'c', among"),
    "prices": ("a,b,c\n1.5,2.5,$5\n3.5,4.5,$6\n", r"'\$5' in column 'c'"),
    "brackets": ("a,b,c\n1.5,2.5,(5)\n3.5,4.5,(6)\n", r"'\(5\)' in column 'c'"),
    "units in cells": ("a,b,c\n1.5,2.5,5.1 kg\n3.5,4.5,6.2 kg\n", "'5.1 kg' in column 'c'"),
    "thousands or decimals": ("a;b\n1.234;12\n7;2.500\n", "line 2 has '1.234' .* --decimal"),
    "years or data": ("2019,2020,2021\n" + HEADERLESS, "--header 1 for names, or --header 0"),
    "uneven years": ("land,1990,2000,2004\nx,5,3,8\ny,7,1,9\n", "--header 1 for names"),
    "doses or data": ("0.5h,1.0h,4.0h\n" + HEADERLESS, "--header 1 for names"),
    "codes or data": ("101,305,207\n" + HEADERLESS, "--header 1 for names, or --header 0"),
    "numbers above names": ("1,2,,\na,b,c,d\n1,2,3,5\n4,5,6,8\n", "pass --header 2"),
    "cp1252": (CLEAN.encode("cp1252"), "not utf-8 text.* --encoding"),
    "utf-16": (CLEAN.encode("utf-16"), "not utf-8 text.* --encoding"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_reader_error_names_cause(read_content, name):
    content, message = INVALID_FILES[name]
    with pytest.raises(ValueError, match=message):
        read_content(content)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_option_decodes_file(read_content, encoding):
    assert_clean(read_content(CLEAN.encode(encoding), encoding=encoding))


def test_options_resolve_ambiguous_files(read_content):
    assert read_content("a;b\n1.234;12\n7;2.500\n", decimal=",").values[0, 0] == 1234
    assert read_content("a;b\n1.234;12\n7;2.500\n", decimal=".").values[0, 0] == 1.234
    assert read_content("2019,2020,2021\n" + HEADERLESS, header=1).values.tolist() == VALUES
    assert read_content("2019,2020,2021\n" + HEADERLESS, header=0).values.tolist()[1:] == VALUES
    assert read_content(HEADERLESS.replace(",", ":"), delimiter=":").values.tolist() == VALUES
    assert read_content(CLEAN, labels=["b"]).labels[3].to_list() == ["2200.25", "1200.5", "3200.75"]
    with pytest.raises(ValueError, match="--labels names 'd', but the columns are"):
        read_content(CLEAN, labels=["d"])


@pytest.mark.parametrize("name", ["timestamp", "Time (s)", "ID", "sensor_id", "year"])
def test_reader_treats_identifier_columns_as_labels(read_content, name):
    table = read_content(f"{name},a,humid\n007,1.5,2\n008,3,4\n")
    assert (get_labels(table), table.numeric) == ({0: ["007", "008"]}, [1, 2])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([f"{index},{index % 3},{index % 4}" for index in range(12)], "column 'a' always rises"),
        (["1,2,ERR", "3,4,ERR", "5,6,7"], "column 'c' holds more text than numbers"),
        (["1,2,3", "NA,NA,NA", "5,6,7"], "no numbers in line 3"),
    ],
)
def test_reader_keeps_suspicious_data_with_warning(read_content, rows, message):
    with pytest.warns(UserWarning, match=message):
        assert len(read_content("\n".join(["a,b,c", *rows])).values) == len(rows)


def test_reader_keeps_category_named_total(read_content):
    assert len(read_content("sex,a,b\nTotal,1,2\nMale,3,5\nTotal,6,9\n").values) == 3


def test_reader_detects_columns_after_sample(read_content):
    count = text.SAMPLE_LINES + 1
    content = "a;late;c\n" + "1;;2\n" * count + "3,5;4,5;5\n"
    table = read_content(content)
    assert (table.numeric, len(table.values)) == ([0, 1, 2], count + 1)
    np.testing.assert_array_equal(table.values[-2:], [[1, np.nan, 2], [3.5, 4.5, 5]])
    with pytest.raises(ValueError, match=f"line {count + 3} has 'x' in column 'c'"):
        read_content(content + "1;2;x\n")


@settings(max_examples=60)
@given(
    arrays(float, (4, 3), elements=st.floats(allow_nan=False, allow_infinity=False)),
    st.lists(st.text('ab ,;\t"\né=', max_size=6), min_size=4, max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_reader_round_trips_any_dialect(read_content, values, labels, delimiter, decimal, quoting):
    labels, buffer = [f"x{label}x" for label in labels], io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter, quoting=quoting)
    writer.writerow(["name", "a", "b", "c"])
    for label, row in zip(labels, values, strict=True):
        writer.writerow([label, *(f"{value:.17e}".replace(".", decimal) for value in row)])
    table = read_content(buffer.getvalue())
    np.testing.assert_array_equal(table.values, values)
    assert get_labels(table) == {0: labels}


@pytest.mark.parametrize("header", ["a,b,c\n", ""])
@pytest.mark.parametrize("row", [0, 1, 2])
def test_reader_keeps_empty_record_as_missing_row(read_content, header, row):
    lines = HEADERLESS.split()
    lines.insert(row, ",,")
    with pytest.warns(UserWarning, match=f"no numbers in line {row + 1 + bool(header)}"):
        values = read_content(header + "\n".join(lines)).values
    np.testing.assert_array_equal(values, np.insert(VALUES, row, np.nan, axis=0))


SENSORS = np.outer(np.random.default_rng(0).normal(size=30), [1, 2, 3, 1])
SENSORS += [20, 45, 13, 1000]


def format_rows(values, number_format=".2f", label=""):
    rows = (",".join(format(value, number_format) for value in row) for row in values)
    return "".join(f"{label}{row}\n" for row in rows)


@pytest.mark.parametrize(
    ("header", "body"),
    [
        ("450.5,532.1,589.3,632.8", format_rows(SENSORS)),
        ("101,205,102,310", format_rows(SENSORS, ".0f")),
        ("sample,450.5,532.1,589.3,632.8", format_rows(SENSORS, label="s,")),
    ],
)
def test_reader_stops_at_numeric_header(read_content, header, body):
    with pytest.raises(ValueError, match="--header 1 for names"):
        read_content(f"{header}\n{body}")
    assert read_content(f"{header}\n{body}", header=1).values.shape == SENSORS.shape


@pytest.mark.parametrize("seed", range(20))
def test_reader_accepts_headerless_data_with_outliers(read_content, seed):
    M = make_matrix(40, 6, rank=1 + seed % 2, outliers=0.05, noise=0.01, seed=seed).M
    np.testing.assert_array_equal(read_content(format_rows(M, "")).values, M)


@pytest.mark.parametrize(
    ("label", "statistics", "lines"),
    [("", [np.sum], [32]), ("", [np.mean, np.std], [32, 33]), ("x,", [np.mean], [32])],
)
def test_reader_stops_at_unlabelled_statistics(read_content, label, statistics, lines):
    footer = format_rows([compute(SENSORS, axis=0) for compute in statistics], label=label[1:])
    content = f"{label}a,b,c,d\n{format_rows(SENSORS, label=label)}{footer}"
    with pytest.raises(ValueError, match=f"--skip {' '.join(map(str, lines))} to leave"):
        read_content(content)
    assert len(read_content(content, skip=lines).values) == len(SENSORS)
    assert len(read_content(content, skip=[0]).values) == len(SENSORS) + len(lines)


def test_reader_drops_statistics_labelled_in_numeric_column(read_content):
    with pytest.warns(UserWarning, match="left out line 5 .'Average'."):
        assert read_content(f"a,b,c\n{HEADERLESS}Average,2,3\n").values.tolist() == VALUES


def test_reader_treats_leading_zeros_as_labels(read_content):
    content = "a,b,zip\n" + "1.5,2,90210\n" * text.SAMPLE_LINES + "2.5,0,01178\n"
    table = read_content(content)
    assert (table.numeric, table.labels[2][-1]) == ([0, 1], "01178")
    assert read_content(content, numeric=["zip"]).values[-1].tolist() == [2.5, 0, 1178]


def test_reader_treats_zero_padded_table_as_measurements(read_content):
    assert read_content("a,b,c\n012,007,100\n345,020,001\n").numeric == [0, 1, 2]


NUMBER_CELLS = ["1.5", "-2.25", "3e2", "7", "", "NA", " 4.5", '"0.5"']
ODD_CELLS = ["inf", "1,5", '"1,5"', "x", '"a\nb"', 'a"b', ' "c"', "nan", "5%", "\n", "\r", "Total"]


@settings(max_examples=150)
@given(
    st.lists(st.lists(st.sampled_from(NUMBER_CELLS), min_size=4, max_size=4), max_size=5),
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3), st.sampled_from([*ODD_CELLS, None]))),
    st.sampled_from(",; "),
    st.sampled_from(["\n", "\r\n"]),
    st.lists(
        st.sampled_from([[], [""] * 4, ["Source: x"], ["some words", "", "", ""]]), max_size=2
    ),
)
def test_polars_and_csv_read_same_table(read_content, rows, edits, delimiter, line_end, footer):
    rows = [["id", *"abc"], ["x", "0.5", "0.25", "2"], ["y", "1.5", "0.75", "1"], *rows]
    for row, column, cell in edits[:2]:
        if row + 3 < len(rows):
            rows[row + 3][column : column + 1] = [] if cell is None else [cell]

    def read_outcome(max_columns):
        with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            patch.setattr(regular_text, "MAX_COLUMNS", max_columns)
            patch.setattr(regular_text, "BLOCK_BYTES", 30)
            try:
                table = read_content(line_end.join(map(delimiter.join, rows + footer)))
            except ValueError as error:
                return str(error)
        messages = [str(warning.message) for warning in caught]
        return str(table.values.tolist()), get_labels(table), table.lines.tolist(), messages

    assert read_outcome(4) == read_outcome(0)


def test_polars_reads_regular_file(read_content, monkeypatch):
    monkeypatch.delattr(text, "collect_body")
    content = CLEAN.replace("North", '"NA, north"').replace("-4.25", "NULL")
    with pytest.warns(UserWarning, match="left out line 6 .* below"):
        table = read_content(content + "\n(3 rows)\n\n")
    assert (table.labels[1][0], np.isnan(table.values).sum()) == ("NA, north", 1)


CELLS = st.sampled_from(["1", "2", "2.5", "3,5", "1.234", "", "a", "id", "#", '"', "-", "Total"])


@settings(max_examples=200)
@given(st.lists(st.lists(CELLS, max_size=4), max_size=6), st.sampled_from(",; "), st.data())
def test_reader_returns_table_or_raises_for_any_text(read_content, rows, delimiter, data):
    header = data.draw(st.none() | st.integers(0, 3))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        try:
            table = read_content("\n".join(map(delimiter.join, rows)), header=header)
        except ValueError as error:
            assert any(word in str(error) for word in ("line", "rows", "empty"))  # noqa: PT017
            return
    assert min(table.values.shape) >= 2
    assert all(len(texts) == len(table.values) for texts in table.labels.values())
