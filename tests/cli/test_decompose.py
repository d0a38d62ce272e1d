"""`fastrpca decompose`: its outputs, and its cleanup after a failure."""

import csv
import errno
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fastrpca
from fastrpca._utils.atomic import stage_output
from fastrpca.cli import main
from fastrpca.cli.commands import decompose as command

LOW_RANK = np.outer(np.arange(40) % 7 + 2.5, [1.0, -2, 3.5, 4, 9, 6])
M = LOW_RANK.copy()
M[3, 1] += 50
M[20, 4] -= 70
OUTPUTS = ["low_rank.csv", "outliers.csv", "sparse.csv"]


@pytest.fixture(autouse=True)
def write_input_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_table("table.csv", [f"day {index}" for index in range(len(M))])


def save_table(path, labels, names="abcdef", values=M):
    rows = [
        [label, *row[:2], "ok", *row[2:]]
        for label, row in zip(labels, values.tolist(), strict=True)
    ]
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["when", *names[:2], "state", *names[2:]], *rows])


def read_cells(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return np.array([*csv.reader(file)])


def read_numbers(path):
    return np.delete(read_cells(path)[1:], [0, 3], axis=1).astype(float)


def snapshot_directory(directory="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(directory).rglob("*")}


def run_decompose(*arguments):
    return main(["decompose", *arguments, "-o", "out"])


@pytest.fixture
def get_error_message(capsys):
    """Return the stderr of a run that must fail with one line and change no file."""

    def run_failing(*arguments, status=1):
        before = snapshot_directory()
        capsys.readouterr()
        try:
            assert run_decompose(*arguments) == status
        except SystemExit as stop:
            assert stop.code == status  # noqa: PT017 - argparse exits by itself
        out, err = capsys.readouterr()
        assert (out, err.count("\n"), snapshot_directory()) == ("", 1, before)
        assert err.startswith("fastrpca: error: ")
        return err

    return run_failing


def test_decompose_keeps_table_shape_and_labels(capsys):
    assert run_decompose("table.csv") == 0
    assert "40 x 6: rank 1, outliers 2" in capsys.readouterr().out
    assert sorted(path.name for path in Path("out").iterdir()) == OUTPUTS
    for name, output in zip(("low_rank", "sparse"), fastrpca.decompose(M), strict=True):
        written, original = read_cells(f"out/{name}.csv"), read_cells("table.csv")
        assert (written[0] == original[0]).all()
        assert (written[:, [0, 3]] == original[:, [0, 3]]).all()
        np.testing.assert_array_equal(read_numbers(f"out/{name}.csv"), output)


def test_outliers_csv_lists_row_labels():
    run_decompose("table.csv")
    outlier_rows = read_cells("out/outliers.csv")
    assert ",".join(outlier_rows[0]) == "row,when,state,column,value,low_rank,sparse,deviations"
    assert outlier_rows[1:, :4].tolist() == [["4", "day 3", "ok", "b"], ["21", "day 20", "ok", "e"]]
    np.testing.assert_allclose(
        outlier_rows[1:, 4:7].astype(float), [[39, -11, 50], [6.5, 76.5, -70]], 1e-5
    )


def test_outliers_csv_spans_multiple_blocks():
    noisy = fastrpca.datasets.make_matrix(12_000, 6, rank=1, outliers=0.001, noise=0.01).M
    save_table("table.csv", [f"day {index}" for index in range(len(noisy))], values=noisy)
    run_decompose("table.csv")
    result, outlier_rows = fastrpca.decompose(noisy), read_cells("out/outliers.csv")[1:]
    np.testing.assert_array_equal(read_numbers("out/low_rank.csv"), result.low_rank)
    assert outlier_rows[:, 1].tolist() == [f"day {row}" for row in np.nonzero(result.outliers)[0]]
    expected = np.abs(result.sparse / result.noise)[result.outliers]
    np.testing.assert_allclose(outlier_rows[:, -1].astype(float), expected, atol=0.051)


def test_decompose_imputes_missing_cells_and_reports_empty_row_once(capsys):
    incomplete = M.copy()
    incomplete[5, 2] = incomplete[9] = np.nan
    save_table("table.csv", ["day"] * len(M), values=incomplete)
    run_decompose("table.csv", "--json")
    (warning,) = json.loads(capsys.readouterr().out)["warnings"]
    assert "line 11" in warning
    written = read_cells("out/low_rank.csv")
    assert float(written[6, 4]) == pytest.approx(LOW_RANK[5, 2], 1e-5)
    assert written[10].tolist() == ["day", "", "", "ok", "", "", "", ""]


def test_csv_writer_escapes_formulas():
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "-inf"]
    plain_labels = ["-5", 'say "a"', "a,b", "a;=b", "a\nb", "Zürich"]
    labels = (formulas + plain_labels + ["x"] * len(M))[: len(M)]
    save_table("table.csv", labels, ["a", "=b", *"cdef"])
    run_decompose("table.csv")
    written = read_cells("out/low_rank.csv")
    assert written[1:12, 0].tolist() == [f"'{label}" for label in formulas] + plain_labels
    assert written[0, 2] == "'=b"
    assert read_cells("out/outliers.csv")[1, :4].tolist() == ["4", "'@SUM(A1)", "ok", "'=b"]
    assert '"a;=b"' in Path("out/sparse.csv").read_text("utf-8")


def test_decompose_forwards_reader_and_solver_options(capsys):
    Path("odd.txt").write_text(Path("table.csv").read_text().replace(",", "\t"), "utf-16")
    reader_options = (
        "--encoding utf-16 --delimiter tab --decimal . --header 1 --labels a --missing 39"
    )
    solver_options = "--method pcp --lam 0.2 --tol 1e-9 --max-iter 2 --threads 1"
    assert run_decompose("odd.txt", *reader_options.split(), *solver_options.split(), "--json") == 0
    out, err = capsys.readouterr()
    report = json.loads(out)
    assert (report["shape"], report["labels"]) == ([40, 5], ["when", "a", "state"])
    assert (report["method"], report["n_iter"], report["converged"]) == ("pcp", 2, False)
    assert err == f"fastrpca: warning: {report['warnings'][0]}\n"
    assert read_cells("out/sparse.csv")[4, 2] == "0.0"


def test_decompose_writes_progress_to_stderr(capsys):
    run_decompose("table.csv", "--progress", "--json")
    out, err = capsys.readouterr()
    assert json.loads(out)["rank"] == 1
    assert all(step in err for step in ("reading", "fastrpca", "low_rank.csv"))


@pytest.mark.parametrize("source", ["m.npy", "one.npz", "two.npz --key M"])
def test_decompose_reads_numpy_files(source):
    np.save("m.npy", M.astype(np.float32))
    np.savez_compressed("one.npz", M=M.astype(np.float32), times=np.arange(40))
    np.savez("two.npz", other=np.eye(3), M=M.astype(np.float32))
    assert run_decompose(*source.split()) == 0
    low_rank, sparse = np.load("out/low_rank.npy"), np.load("out/sparse.npy")
    assert low_rank.dtype == np.float32
    np.testing.assert_allclose([low_rank, sparse], [LOW_RANK, M - LOW_RANK], atol=1e-3)
    assert read_cells("out/outliers.csv")[1:, :2].tolist() == [["3", "1"], ["20", "4"]]


@pytest.mark.parametrize("is_sparse", [False, True])
def test_decompose_indexes_matlab_files_from_one(is_sparse):
    io, sparse = pytest.importorskip("scipy.io"), pytest.importorskip("scipy.sparse")
    io.savemat("m.mat", {"X": sparse.csc_matrix(M) if is_sparse else M, "fs": 50, "note": "hi"})
    assert run_decompose("m.mat") == 0
    np.testing.assert_allclose(io.loadmat("out/low_rank.mat")["low_rank"], LOW_RANK, 1e-5)
    assert read_cells("out/outliers.csv")[1:, :2].tolist() == [["4", "2"], ["21", "5"]]


def test_decompose_rejects_invalid_matlab_files(get_error_message, monkeypatch):
    io = pytest.importorskip("scipy.io")
    Path("new.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(400))
    assert "damaged" in get_error_message("new.mat")
    io.savemat("two.mat", {"A": M, "B": 1j * M})
    assert "--key" in get_error_message("two.mat")
    assert "complex" in get_error_message("two.mat", "--key", "B")
    Path("cut.mat").write_bytes(Path("two.mat").read_bytes()[:500])
    assert "damaged" in get_error_message("cut.mat")
    monkeypatch.setitem(sys.modules, "scipy.io", None)
    assert "'mat' extra" in get_error_message("two.mat")


@pytest.mark.parametrize(
    ("arguments", "message", "status"),
    [
        ("absent.csv", "absent.csv: No such file", 1),
        ("absent.npz", "absent.npz: No such file", 1),
        (".", "Is a directory", 1),
        ("book.xlsx", "book.xlsx: No such file", 1),
        ("cube.npy", "shape (2, 2, 2)", 1),
        ("words.npy", "must hold real numbers", 1),
        ("objects.npy", "not a .npy file of numbers", 1),
        ("cut.npy", "damaged", 1),
        ("cut.npz", "damaged", 1),
        ("two.npz", "choose one with --key", 1),
        ("two.npz --key C", "named 'C'; it has A (40, 6), B (40, 6)", 1),
        ("two.npz --decimal ,", "--decimal does not apply", 1),
        ("table.csv --key A", "--key does not apply", 1),
        ("table.csv --lam 1", "lam", 1),
        ("table.csv --rank 7", "rank", 1),
        ("table.csv --rank two", "--rank", 2),
        ("table.csv --encoding klingon", "no text encoding", 2),
        ("table.csv --delimiter ab", "one character", 2),
        ("table.csv --header -1", "number of a line", 2),
    ],
)
def test_decompose_reports_errors_in_one_line(get_error_message, arguments, message, status):
    np.save("cube.npy", np.ones((2, 2, 2)))
    np.save("words.npy", [["a", "b"]])
    np.save("objects.npy", M.astype(object))
    np.savez("two.npz", A=M, B=M)
    Path("cut.npy").write_bytes(Path("cube.npy").read_bytes()[:-8])
    Path("cut.npz").write_bytes(Path("two.npz").read_bytes()[:-80])
    assert message in get_error_message(*arguments.split(), status=status)


def test_decompose_replaces_output_only_with_overwrite(get_error_message):
    Path("out").mkdir()
    Path("out/sparse.csv").write_text("earlier")
    Path("out/notes.txt").write_text("mine")
    assert "pass --overwrite" in get_error_message("table.csv")
    assert run_decompose("table.csv", "--overwrite") == 0
    assert read_numbers("out/sparse.csv").shape == M.shape
    assert Path("out/notes.txt").read_text() == "mine"
    assert "would replace the input" in get_error_message("out/low_rank.csv", "--overwrite")


def test_decompose_keeps_output_of_concurrent_run(monkeypatch):
    def write_concurrently(*_):
        Path("out").mkdir()
        Path("out/sparse.csv").write_text("other")

    monkeypatch.setattr(command, "write_outliers", write_concurrently)
    assert run_decompose("table.csv") == 1
    assert snapshot_directory("out") == {Path("out/sparse.csv"): b"other"}


@pytest.mark.parametrize("has_earlier_output", [False, True])
def test_decompose_leaves_no_change_on_full_disk(
    get_error_message, monkeypatch, has_earlier_output
):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    if has_earlier_output:
        run_decompose("table.csv", "--rank", "2")
    monkeypatch.setattr(command, "write_outliers", raise_disk_full)
    assert "No space left" in get_error_message("table.csv", "--overwrite")


@pytest.mark.parametrize("failing_move", range(4))
def test_stage_output_rolls_back_interrupted_rename(monkeypatch, failing_move):
    def write_files(text):
        with stage_output(Path("out")) as directory:
            for name in "ab":
                (directory / name).write_text(text)

    def rename_or_interrupt(path, target, original_rename=Path.rename):
        if next(moves) == failing_move:
            raise KeyboardInterrupt
        return original_rename(path, target)

    write_files("old")
    before, moves = snapshot_directory(), iter(range(100))
    monkeypatch.setattr(Path, "rename", rename_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_files("new")
    assert snapshot_directory() == before


# Blocks until a signal arrives, with two of its three files written.
BLOCKING_SCRIPT = """
import signal, sys, time
from fastrpca.cli import main
from fastrpca.cli.commands import decompose
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
decompose.write_outliers = lambda *_: (print(flush=True), [time.sleep(0.05) for _ in range(1000)])
sys.exit(main(["decompose", "table.csv", "-o", "out"]))
"""


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_decompose_removes_partial_output_on_signal(signal_number):
    before, pipes = snapshot_directory(), {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", BLOCKING_SCRIPT], **pipes, text=True) as process:
        process.stdout.readline()
        assert any(Path().glob(".*/*/sparse.csv"))
        process.send_signal(signal_number)
        assert process.communicate() == ("", "fastrpca: error: interrupted\n")
    assert (process.returncode, snapshot_directory()) == (128 + signal_number, before)
