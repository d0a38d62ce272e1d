"""`fastrpca decompose`: series, the threshold, outlying rows and report images."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fastrpca.cli import main
from fastrpca.datasets import make_matrix

SERIES = (
    10 + 3 * np.sin(np.arange(150) * 2 * np.pi / 7) + np.random.default_rng(0).normal(0, 0.2, 150)
)
SERIES[40] += 5


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    M = make_matrix(120, 12, rank=2, outliers=0, noise=0.05).M
    M[7] = M[7, ::-1].copy()
    table = pd.DataFrame(M, [f"=part {index}" for index in range(120)]).add_prefix("sensor ")
    table.rename_axis("name").to_csv("table.csv")
    np.save("table.npy", M)
    days = pd.date_range("2025-01-01", periods=150, name="day")
    pd.DataFrame({"sales": SERIES}, days).to_csv("series.csv")
    np.save("series.npy", SERIES)


def run_decompose(capsys, *arguments):
    assert main(["decompose", *arguments, "-o", "out", "--overwrite", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("period", ["7", "auto"])
def test_period_folds_only_column(period, capsys):
    assert run_decompose(capsys, "series.csv", "--period", period, "--report")["period"] == 7
    assert pd.read_csv("out/outliers.csv")[["row", "day"]].values.tolist() == [[41, "2025-02-10"]]
    run_decompose(capsys, "series.npy", "--period", period)
    assert np.allclose(np.load("out/low_rank.npy"), pd.read_csv("out/low_rank.csv").sales)


def test_gaps_of_series_are_filled_without_warning(capsys):
    table = pd.read_csv("series.csv")
    table.loc[[20, 21, 90], "sales"] = np.nan
    table.to_csv("series.csv", index=False)
    assert main(["decompose", "series.csv", "--period", "7", "-o", "out"]) == 0
    assert capsys.readouterr().err == ""
    assert np.abs(pd.read_csv("out/low_rank.csv").sales - SERIES)[[20, 21, 90]].max() < 0.7


def test_outlier_threshold_changes_list(capsys):
    default = run_decompose(capsys, "table.csv")["outliers"]
    assert run_decompose(capsys, "table.csv", "--outlier-threshold", "2")["outliers"] > default
    assert pd.read_csv("out/outliers.csv").deviations.min() == 2


@pytest.mark.parametrize(("source", "row"), [("table.csv", 8), ("table.npy", 7)])
def test_outlying_rows_and_images_are_written(source, row, capsys):
    report = run_decompose(capsys, source, "--outlying-rows", "--report")
    rows = pd.read_csv("out/outlying_rows.csv")
    assert (rows.row.tolist(), report["outlying_rows"]) == ([row], 1)
    assert rows.orthogonal_distance[0] > rows.orthogonal_cutoff[0]
    assert source.endswith("npy") or rows.name[0] == "'=part 7"
    for name in "report.png", "outlier_map.png":
        with Image.open(f"out/{name}") as image:
            assert np.asarray(image).std() > 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("table.csv --period 7", "--period needs one column of numbers, but table.csv has 12"),
        ("series.csv --period 7 --outlying-rows", "--outlying-rows does not apply to a series"),
        ("series.csv", "for a series, pass --period"),
        ("table.csv --outlier-threshold 0", "outlier_threshold must be positive"),
    ],
)
def test_invalid_analysis_option_writes_nothing(arguments, message, capsys):
    assert main(["decompose", *arguments.split(), "-o", "out"]) == 1
    assert message in capsys.readouterr().err
    assert not any(Path().glob("out/*"))
