import json

from fastrpca.cli import main


def test_demo_reports_recovery_and_keeps_existing_image(tmp_path, capsys):
    (tmp_path / "fastrpca-demo.png").write_text("an existing image")
    assert main(["demo", "-o", str(tmp_path), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["rank"], report["clip"]["rank"]) == (5, 2)
    assert report["error"] < 1e-6
    assert report["clip"]["agreement"] > 0.99
    assert (tmp_path / "fastrpca-demo-2.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "fastrpca-demo.png").read_text() == "an existing image"
