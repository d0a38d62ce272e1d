"""HDF5 files and Zarr directories."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..._utils.errors import translate_decoder_errors
from ..._utils.optional import require_extra
from ..store_writer import compute_output_chunks
from ..stores import MatrixStore, Window
from .common import (
    NUMERIC_KINDS,
    MatrixFile,
    check_matrix,
    copy_windows,
    is_solved_in_memory,
    select_key,
)


@contextmanager
def open_hdf5_file(path: Path) -> Iterator[Any]:
    with require_extra("stores"):
        import h5py

    # A file that cannot be opened keeps the system's own message.
    path.open("rb").close()
    with translate_decoder_errors(path):
        file = h5py.File(path)
    with file:
        yield file


@contextmanager
def open_hdf5(path: Path, key: str | None) -> Iterator[MatrixFile]:
    with open_hdf5_file(path) as file:
        members: dict[str, Any] = {}
        with translate_decoder_errors(path):
            file.visititems(members.__setitem__)
            is_pandas = any("pandas_type" in member.attrs for member in members.values())
        if is_pandas and key is None:
            raise ValueError(f"{path} holds a pandas table in blocks; save it with to_parquet")
        yield MatrixFile(_load_if_small(path, _select_array(path, members, key)), _write_hdf5)


@contextmanager
def open_zarr(path: Path, key: str | None) -> Iterator[MatrixFile]:
    with require_extra("stores"):
        import zarr

    path.stat()
    with translate_decoder_errors(path):
        root = zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r")
        members = dict(root.members(max_depth=None)) if isinstance(root, zarr.Group) else None
    if members is None and key is not None:
        raise ValueError(f"{path} is a single array, so it takes no --key")
    array = root if members is None else _select_array(path, members, key)
    yield MatrixFile(_load_if_small(path, array), _write_zarr)


def _select_array(path: Path, members: Mapping[str, Any], key: str | None) -> Any:
    with translate_decoder_errors(path):
        shapes = {
            name: member.shape or ()
            for name, member in members.items()
            if hasattr(member, "dtype") and member.dtype.kind in NUMERIC_KINDS
            if hasattr(member, "shape")
        }
    return members[select_key(path, shapes, key and key.strip("/"))]


def _load_if_small(path: Path, array: Any) -> Any:
    check_matrix(path, array.shape)
    store = MatrixStore(array, None)
    if not is_solved_in_memory(store.shape, store.read_dtype):
        return array
    with translate_decoder_errors(path):
        return store.read(slice(None), slice(None))


def _write_hdf5(path: Path, output: Any, windows: Sequence[Window]) -> None:
    import h5py

    chunks = compute_output_chunks(output.shape, windows[0])
    with h5py.File(path, "w-") as file:
        dataset = file.create_dataset(path.stem, output.shape, output.dtype, chunks=chunks)
        copy_windows(output, dataset, windows)


def _write_zarr(path: Path, output: Any, windows: Sequence[Window]) -> None:
    import zarr

    chunks = compute_output_chunks(output.shape, windows[0])
    store = zarr.storage.LocalStore(path)
    array = zarr.create_array(store, shape=output.shape, dtype=output.dtype, chunks=chunks)
    copy_windows(output, array, windows)
