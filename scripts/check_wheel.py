"""Checks a wheel's tag, size and licences, then runs it with no extra and no compiler."""

import argparse
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
# OpenBLAS is about half of this. A larger wheel has vendored another library.
MAX_WHEEL_BYTES = 15_000_000
# The parity tests and the files that they import.
PARITY_FILES = (
    "benches/__init__.py",
    "benches/families.py",
    "tests/__init__.py",
    "tests/conftest.py",
    "tests/helpers.py",
    "tests/reference/__init__.py",
    "tests/reference/test_parity.py",
)
LIST_LIBRARIES_SCRIPT = """
import fastrpca
fastrpca.decompose(fastrpca.datasets.make_matrix().M, method="pcp")
for line in open("/proc/self/maps"):
    print(line.strip().split(maxsplit=5)[-1])
"""
# Free-threaded builds of Python 3.14 have no stable ABI.
IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
PARALLEL_SOLVES_SCRIPT = """
import sys
from concurrent.futures import ThreadPoolExecutor
import fastrpca
M = fastrpca.datasets.make_matrix().M
results = [*ThreadPoolExecutor(4).map(fastrpca.decompose, [M] * 16)]
assert all((result.sparse == results[0].sparse).all() for result in results)
assert not sys._is_gil_enabled()
"""
NUMERICAL_LIBRARIES = ("blas", "lapack", "gfortran", "quadmath")


def check_condition(condition: object, message: str) -> None:
    if not condition:
        raise SystemExit(f"check_wheel: {message}")


def check_contents(wheel: Path) -> None:
    size = wheel.stat().st_size
    check_condition(size < MAX_WHEEL_BYTES, f"the wheel has {size:,} bytes")
    is_portable = "-abi3-" in wheel.name or IS_FREE_THREADED
    check_condition(is_portable, "the wheel is tied to one version of Python")
    with zipfile.ZipFile(wheel) as archive:
        included = {
            Path(name).name for name in archive.namelist() if ".dist-info/licenses/" in name
        }
    expected = {path.name for path in (*ROOT.glob("LICENSE-*"), *ROOT.glob("licenses/*.txt"))}
    check_condition(expected <= included, f"the wheel lacks {sorted(expected - included)}")
    print(f"{wheel.name}: {size / 1e6:.1f} MB, {len(included)} licence files", flush=True)


def check_tag(wheel: Path) -> None:
    command = [sys.executable, "-m", "auditwheel", "show", wheel]
    report = " ".join(subprocess.check_output(command, text=True).split())
    tag = wheel.stem.rpartition("-")[2]
    check_condition(
        f'platform tag: "{tag}"' in report, f"auditwheel disagrees with the tag: {report}"
    )


def check_installation(wheel: Path, directory: Path) -> None:
    venv.create(directory / "venv", with_pip=True, symlinks=True)
    bin_directory = directory / "venv" / "bin"
    install = [
        bin_directory / "python",
        "-I",
        "-m",
        "pip",
        "install",
        "--quiet",
        "--only-binary=:all:",
    ]
    minimal_environment = {
        "PATH": str(bin_directory),
        "HOME": str(directory),
        "OPENBLAS_NUM_THREADS": "1",
    }

    def run_command(*command: str) -> None:
        subprocess.run(command, cwd=directory, env=minimal_environment, check=True)

    subprocess.run([*install, wheel], check=True)
    run_command("fastrpca", "demo")
    if IS_FREE_THREADED:
        run_command("python", "-c", PARALLEL_SOLVES_SCRIPT)
    if sys.platform == "linux":
        listing = ["python", "-c", LIST_LIBRARIES_SCRIPT]
        loaded = subprocess.check_output(
            listing, cwd=directory, env=minimal_environment, text=True
        ).splitlines()
        numerical = {Path(p) for p in loaded if any(name in p for name in NUMERICAL_LIBRARIES)}
        check_condition(
            any(path.parent.name == "fastrpca.libs" for path in numerical), "no vendored BLAS"
        )
        system_libraries = [path for path in numerical if not path.is_relative_to(directory)]
        check_condition(not system_libraries, f"it loads the system's {system_libraries}")

    subprocess.run([*install, "pytest"], check=True)
    for name in PARITY_FILES:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, directory / name)
    run_command("python", "-m", "pytest", "--quiet", "-W", "error", "tests")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    wheel = parser.parse_args().wheel.resolve()
    check_contents(wheel)
    if sys.platform == "linux":
        check_tag(wheel)
    with tempfile.TemporaryDirectory() as directory:
        check_installation(wheel, Path(directory).resolve())


if __name__ == "__main__":
    main()
