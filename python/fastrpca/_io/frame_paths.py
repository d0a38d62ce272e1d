"""Finds the files that a directory of images or a glob pattern stands for."""

import glob
import re
from pathlib import Path

from .images import IMAGE_SUFFIXES


def _get_natural_sort_key(path: Path) -> tuple[list[str | int], Path]:
    tokens = re.split(r"([0-9]+)", str(path).lower())
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)], path


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def find_matches(pattern: Path) -> list[Path]:
    """Return the files that match. A path that exists is not a pattern, whatever its name."""
    if pattern.exists():
        return []
    root = next(parent for parent in pattern.parents if parent.is_dir())
    # Unlike `Path.glob`, this leaves out hidden files.
    names = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return [root / name for name in names if (root / name).is_file()]


def expand_path(path: Path) -> list[Path]:
    """Return the files of a directory or a pattern in natural order, or the file itself."""
    if path.is_dir():
        if not (paths := [*filter(_is_image, path.iterdir())]):
            raise ValueError(f"{path} holds no images ({', '.join(IMAGE_SUFFIXES)})")
    elif path.exists():
        return [path]
    elif not (paths := find_matches(path)):
        is_pattern = glob.escape(str(path)) != str(path)
        raise FileNotFoundError(f"{path} {'matches no file' if is_pattern else 'does not exist'}")
    elif path.name.endswith("*"):
        paths = [*filter(_is_image, paths)] or paths
    return sorted(paths, key=_get_natural_sort_key)
