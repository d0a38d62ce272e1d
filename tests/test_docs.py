"""Every example in the README, the docs and the docstrings runs."""

import doctest
import importlib
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import fastrpca
from fastrpca._io.images import write_png
from fastrpca.cli import main
from fastrpca.datasets import make_clip, make_matrix
from tests.helpers import PUBLIC_MODULES
from tests.media import write_image_directory, write_video

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def write_table(path):
    names = ",".join(f"sensor {number}" for number in range(20))
    np.savetxt(path, make_matrix(300, 20, rank=2).M, delimiter=",", header=names, comments="")


def make_frames():
    return make_clip(40, 48, 64).frames


# The input files that an example may assume.
INPUT_WRITERS = {
    "table.csv": write_table,
    "big.npy": lambda path: np.save(path, make_matrix(1000, 50).M),
    "video.mp4": lambda path: write_video(path, make_frames(), "libx264", "yuv420p"),
    "frames/": lambda path: write_image_directory(path, make_frames()),
    "truth.png": lambda path: write_png(path, make_frames()[0]),
    "estimate.png": lambda path: write_png(path, make_frames()[1]),
}


def run_page(page):
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for name, write in INPUT_WRITERS.items():
        if name in text:
            write(Path(name))
    for block in BLOCK.finditer(text):
        indent, language, code = block.groups()
        code = re.sub(rf"(?m)^{indent}", "", code)
        if language == "python":
            # So that a traceback has the page's line numbers.
            padding = "\n" * text.count("\n", 0, block.start(3))
            exec(compile(padding + code, str(page), "exec"), names)
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                if line.startswith("fastrpca "):
                    assert main(shlex.split(line, comments=True)[1:]) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_page_examples_pass(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)


@pytest.mark.parametrize(
    "block", ["```python\nassert 1 == 2\n```", "  ```sh\n  fastrpca score no.png such.png\n  ```"]
)
def test_run_page_detects_failing_example(block, tmp_path):
    (page := tmp_path / "page.md").write_text(f"Text\n\n{block}\n")
    with pytest.raises(AssertionError):
        run_page(page)


def test_docstring_examples_pass(tmp_path, monkeypatch):
    """The examples may assume NumPy and the names of their public module."""
    monkeypatch.chdir(tmp_path)
    runner, finder = doctest.DocTestRunner(), doctest.DocTestFinder()
    for module in map(importlib.import_module, PUBLIC_MODULES):
        names = {name: getattr(module, name) for name in dir(module) if not name.startswith("_")}
        for name, value in names.items():
            if callable(value) and value.__module__.startswith("fastrpca"):
                for example in finder.find(value, name, globs={"np": np, **names}):
                    runner.run(example)
    sources = Path(fastrpca.__file__).parent.rglob("*.py")
    assert runner.tries == sum(path.read_text("utf-8").count(">>> ") for path in sources)
    assert runner.failures == 0
