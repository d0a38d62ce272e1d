"""Opens a file through the compression that its suffix names."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

from ..._utils.errors import translate_decoder_errors
from ..._utils.memory import require_memory
from ..table_options import COMPRESSION_SUFFIXES

# The function that opens each format, and the options of its fastest useful level.
CODECS: dict[str, tuple[Any, dict[str, int]]] = {
    ".bz2": (bz2.open, {"compresslevel": 1}),
    ".gz": (gzip.open, {"compresslevel": 1}),
    ".xz": (lzma.open, {"preset": 0}),
    ".zst": (zstd.open, {"level": 1}),
}
BLOCK_BYTES = 32 << 20
# The parsed cells, M, L and S take at least this many bytes per byte of text.
MEMORY_PER_BYTE = 3


def read_decompressed(path: Path) -> bytes:
    """Raise MemoryError as soon as the text is too large to decompose."""
    with path.open("rb") as file:
        if path.suffix.lower() not in COMPRESSION_SUFFIXES:
            require_memory(MEMORY_PER_BYTE * path.stat().st_size, f"decomposing {path}")
            return file.read()
        content = BytesIO()
        with translate_decoder_errors(path), _open_decoder(file, path.suffix.lower()) as decoder:
            while content.write(decoder.read(BLOCK_BYTES)):
                require_memory((MEMORY_PER_BYTE - 1) * content.tell(), f"decomposing {path}")
        return content.getvalue()


def _open_decoder(file: Any, suffix: str) -> Any:
    if suffix in CODECS:
        return CODECS[suffix][0](file)
    archive = zipfile.ZipFile(file)
    # macOS adds a hidden file for each member.
    names = [n for n in archive.namelist() if not (n.endswith("/") or Path(n).name.startswith("."))]
    if len(names) != 1:
        raise ValueError(f"it must hold one file, and holds {names!r:.200}")
    return archive.open(names[0])


@contextmanager
def open_compressed_output(path: Path) -> Iterator[Any]:
    if path.suffix == ".zip":
        with (
            zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
            archive.open(path.stem, "w", force_zip64=True) as member,
        ):
            yield member
        return
    open_file, options = CODECS.get(path.suffix, (open, {}))
    with open_file(path, "wb", **options) as file:
        yield file
