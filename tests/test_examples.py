"""The scripts in examples/ run and produce the results that they describe."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def run_example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_sensor_anomalies_finds_injected_faults():
    pytest.importorskip("pandas")
    variables = run_example("sensor_anomalies")
    positions = [
        (variables["hours"].get_loc(hour), sensor) for hour, sensor in variables["largest"].index
    ]
    assert positions == [(100, "sensor 3"), *((hour, "sensor 8") for hour in (700, 701, 702))]


def test_impute_missing_values_recovers_entries():
    assert run_example("impute_missing_values")["max_error"] < 1e-5


def test_clean_images_restores_images():
    variables = run_example("clean_images")
    assert (variables["result"].rank, variables["error_after"] < 0.2) == (3, True)
