"""The result for a matrix that is not in memory."""

from collections.abc import Sequence
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from .._core.result import Decomposition
from .._core.solution import Solution
from .._io.store_writer import create_output_arrays
from .._io.stores import MatrixStore
from .._utils.atomic import check_paths_absent, stage_output
from .._utils.inputs import InputMatrix
from .._utils.lazy_array import LazyArray
from .._utils.pickling import set_module
from .._utils.progress import track_progress
from .._utils.types import Array, Selection
from .block import ResultBlock, get_output_dtype, slice_solution

OUTPUT_NAMES = ("low_rank", "sparse", "outliers")
# A path with one of these suffixes is rejected rather than created as a directory.
UNSUPPORTED_SUFFIXES = (".csv", ".mat", ".nc", ".npy", ".npz", ".parquet")


@set_module("fastrpca")
class LazyDecomposition(Decomposition):
    """The `Decomposition` of a matrix on disk or in Dask. Only its factors are in memory.

    The outputs that have the shape of M are Dask arrays if M was one. Otherwise indexing
    builds only the selection, and ``np.asarray`` builds everything. The same holds for ``noise``
    if it varies along both axes. All but ``low_rank`` read M each time, so keep it open and
    unchanged.
    """

    def __init__(self, solution: Solution, store: MatrixStore, threads: int | None) -> None:
        self._store = store
        placeholder = InputMatrix(
            np.broadcast_to(np.zeros((), store.dtype), store.shape), None, None
        )
        super().__init__(solution, placeholder, None, "adaptive", threads)

    def __getstate__(self) -> NoReturn:
        raise TypeError(
            "this result reads M lazily, so it cannot be pickled; "
            "save its parts with write(), or keep U, s and Vt"
        )

    @cached_property
    def low_rank(self) -> Any:
        return self._build_output("low_rank")

    @cached_property
    def sparse(self) -> Any:
        return self._build_output("sparse")

    @cached_property
    def outliers(self) -> Any:
        return self._build_output("outliers")

    @cached_property
    def z_scores(self) -> Any:
        return self._build_output("z_scores")

    @cached_property
    def prediction_std(self) -> Any:
        return self._build_output("prediction_std")

    @cached_property
    def noise(self) -> Any:
        is_as_large_as_input = all(len(factors) > 1 for factors in self._get_noise_factors())
        if is_as_large_as_input:
            return self._unfold(self._build_lazy_output("noise"))
        return super().noise

    def write(
        self,
        path: str | PathLike[str],
        parts: Sequence[str] = OUTPUT_NAMES,
        *,
        progress: bool | None = None,
    ) -> None:
        """Save the outputs block by block. The write is atomic.

        Parameters
        ----------
        path : path
            It must not exist. A name that ends in ``.zarr`` becomes a Zarr group, one in ``.h5``
            or ``.hdf5`` an HDF5 file, and a plain name a directory of ``.npy`` files.
        parts : sequence of str
            Among "low_rank", "sparse" and "outliers". Each array is named after its part.
        progress : bool, optional
            As for `decompose`.
        """
        path, parts = Path(path), [parts] if isinstance(parts, str) else [*dict.fromkeys(parts)]
        if not parts or not set(parts) <= set(OUTPUT_NAMES):
            raise ValueError(f"parts must be among {', '.join(OUTPUT_NAMES)}, got {parts!r}")
        # There is no overwrite option, because the existing path could hold M.
        hint = "remove it, or choose another path"
        check_paths_absent([path], hint)
        if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
            raise ValueError(f"cannot write {path.suffix}; name a .zarr, a .h5 or a directory")
        with stage_output(path.parent) as staging_directory:
            self._write_outputs(staging_directory / path.name, parts, progress)
            check_paths_absent([path], hint)

    def _write_outputs(self, path: Path, parts: Sequence[str], progress: bool | None) -> None:
        store = self._store
        axis = store.contiguous_axis if self._folding is None else 0
        windows = store.split_into_windows(axis)
        dtypes = {name: get_output_dtype(name, store.dtype) for name in parts}
        with create_output_arrays(path, self.shape, axis, windows[0], dtypes) as arrays:
            for window in track_progress(windows, len(windows), "writing", progress):
                block = self._select_block(*window)
                for name, array in arrays.items():
                    array[window] = self._unfold(block.build_output(name))

    def _select_block(self, rows: Selection, columns: Selection) -> ResultBlock:
        solution, store = slice_solution(self._solution, rows, columns), self._store
        order = "CF"[store.contiguous_axis] if isinstance(store.values, np.ndarray) else "C"
        return ResultBlock(
            solution,
            lambda: store.read(rows, columns),
            self.dtype,
            order,
            self._threads,
            self.outlier_threshold,
        )

    def _get_sparse_matrix(self) -> Any:
        return self._build_lazy_output("sparse")

    def _build_output(self, name: str) -> Any:
        return self._attach_labels(self._unfold(self._build_lazy_output(name)))

    def _build_window(self, name: str, rows: Selection, columns: Selection) -> Array:
        if name != "prediction_std":
            return self._select_block(rows, columns).build_output(name)
        # An entry's uncertainty depends on which of the model's other columns are observed.
        if self._solution.is_transposed:
            return self._select_block(slice(None), columns).build_output(name)[rows]
        return self._select_block(rows, slice(None)).build_output(name)[:, columns]

    def _build_lazy_output(self, name: str) -> Any:
        dtype = get_output_dtype(name, self.dtype)
        return LazyArray(
            self._store.shape, dtype, partial(self._build_window, name), 2, (self, name)
        )
