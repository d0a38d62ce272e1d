"""Lets a DataArray hold a `LazyArray` without building it, through xarray's backend interface."""

from typing import Any

from xarray.backends import BackendArray
from xarray.core import indexing

from .lazy_array import LazyArray


class _LazyBackendArray(BackendArray):
    def __init__(self, array: LazyArray) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.OUTER_1VECTOR
        return indexing.explicit_indexing_adapter(key, self.shape, support, self.array.__getitem__)


def wrap_lazy_array(array: LazyArray) -> Any:
    return indexing.LazilyIndexedArray(_LazyBackendArray(array))
