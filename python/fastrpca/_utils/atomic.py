"""Atomic output: either all files appear, or none."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os.path import lexists
from pathlib import Path


def check_paths_absent(paths: Sequence[Path], hint: str) -> None:
    for path in paths:
        if lexists(path):
            raise FileExistsError(f"{path} exists; {hint}")


@contextmanager
def stage_output(directory: Path) -> Iterator[Path]:
    """Yield a hidden directory. On success its entries replace those of ``directory``."""
    # On the same file system, so that each move is a rename.
    ancestor = next(path for path in (directory, *directory.absolute().parents) if lexists(path))
    if not ancestor.is_dir():
        raise NotADirectoryError(f"{ancestor} is not a directory")
    try:
        staging = Path(tempfile.mkdtemp(".partial", ".fastrpca-", ancestor))
    except OSError as error:
        raise type(error)(f"cannot write to {ancestor}: {error.strerror}") from None
    new, old = staging / "new", staging / "old"
    try:
        new.mkdir()
        old.mkdir()
        yield new
        if directory.exists():
            _replace_entries(new, old, directory)
        else:
            directory.parent.mkdir(parents=True, exist_ok=True)
            new.rename(directory)
    except BaseException:
        # Keep any previous output that could not be restored.
        shutil.rmtree(new if any(old.glob("*")) else staging, ignore_errors=True)
        raise
    shutil.rmtree(staging, ignore_errors=True)


def _replace_entries(new: Path, old: Path, directory: Path) -> None:
    names = [path.name for path in new.iterdir()]
    try:
        for name in names:
            if lexists(directory / name):
                (directory / name).rename(old / name)
            (new / name).rename(directory / name)
    except BaseException:
        for name in names:
            if not (new / name).exists():
                (directory / name).rename(new / name)
            if lexists(old / name):
                (old / name).rename(directory / name)
        raise
