"""`fastrpca score`."""

import json
from pathlib import Path

import numpy as np
import pytest

from fastrpca.cli import main
from fastrpca.metrics import background_scores

Image = pytest.importorskip("PIL.Image")
pytest.importorskip("cv2")

GROUND_TRUTH, ESTIMATE = np.random.default_rng(0).integers(0, 256, (2, 24, 32, 3), np.uint8)


@pytest.fixture(autouse=True)
def write_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(GROUND_TRUTH).save("truth.png")
    Image.fromarray(ESTIMATE).save("estimate.bmp")


def test_score_matches_background_scores(capsys):
    expected = background_scores(GROUND_TRUTH, ESTIMATE)
    assert main(["score", "truth.png", "estimate.bmp", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {**expected, "warnings": []}
    assert main(["score", "truth.png", "estimate.bmp"]) == 0
    reported = dict(line.split()[:2] for line in capsys.readouterr().out.splitlines())
    assert {title.lower().replace("-", ""): float(value) for title, value in reported.items()} == (
        pytest.approx(expected, abs=1e-4)
    )


def test_score_prints_valid_json_for_equal_images(capsys):
    Image.fromarray(GROUND_TRUTH[..., 0]).save("8.png")
    Image.fromarray(GROUND_TRUTH[..., 0].astype(np.uint16) * 257).save("16.png")
    assert main(["score", "8.png", "16.png", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["age"], scores["psnr"], scores["cqm"]) == (0, None, None)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.png", "absent.png"),
        ("text.png", "text.png is damaged or is not an image"),
        ("cut.png", "cut.png is damaged"),
        ("small.png", "32 wide and 24 high, but estimate is RGB, 32 wide and 9 high"),
        ("grey.png", "estimate is grey"),
    ],
)
def test_score_reports_errors_in_one_line(capfd, name, message):
    Path("text.png").write_text("not an image")
    Path("cut.png").write_bytes(Path("truth.png").read_bytes()[:900])
    Image.fromarray(GROUND_TRUTH[:9]).save("small.png")
    Image.fromarray(GROUND_TRUTH[..., 0]).save("grey.png")
    assert main(["score", "truth.png", name]) == 1
    out, err = capfd.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
