"""Lazy arrays follow NumPy's indexing, and build only the selected entries."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

from fastrpca._utils.lazy_array import LazyArray

VALUES = np.arange(120).reshape(6, 5, 4)


def make_lazy_array(axes, block_sizes=None):
    def build_block(*selections):
        block = VALUES
        for axis, selection in enumerate(selections):
            block = block[(slice(None),) * axis + (selection,)]
        if block_sizes is not None:
            block_sizes.append(block.size)
        return block

    return LazyArray(VALUES.shape, VALUES.dtype, build_block, axes, (None, ""))


@given(basic_indices(VALUES.shape, allow_newaxis=True), st.integers(1, 2))
def test_basic_indexing_matches_numpy(key, axes):
    np.testing.assert_array_equal(make_lazy_array(axes)[key], VALUES[key], strict=True)


@pytest.mark.parametrize(
    "key",
    [
        [4, 0, 0, -1],
        np.s_[:, [3, 1]],
        ([1, 2], [4, 0]),
        np.ix_([5, 1], [0, 2]),
        VALUES[:, 0, 0] > 50,
        np.s_[[], 2],
        np.s_[2, :, [1, 0]],
    ],
)
def test_advanced_indexing_matches_numpy(key):
    np.testing.assert_array_equal(make_lazy_array(2)[key], VALUES[key], strict=True)


def test_indexing_builds_only_selection():
    block_sizes = []
    make_lazy_array(2, block_sizes)[::3, 2]
    assert block_sizes == [8]


def test_lazy_array_supports_iteration_and_ufuncs():
    np.testing.assert_array_equal(list(make_lazy_array(1)), VALUES)
    np.testing.assert_array_equal(1 + make_lazy_array(1) * 2, 1 + VALUES * 2)
    assert np.mean(make_lazy_array(1)) == VALUES.mean()


@pytest.mark.parametrize("key", [6, (0, -6), [7], (0, 0, 0, 0), VALUES > 3, 1.5])
def test_invalid_index_raises(key):
    with pytest.raises((IndexError, TypeError)):
        make_lazy_array(2)[key]
