"""Input checks that satisfy both scikit-learn's conventions and this package's."""

from typing import Any

import numpy as np

from .arrays import reject_lazy_array, stack_masked_rows
from .data_frames import is_data_frame
from .inputs import InputMatrix, to_input_matrix
from .optional import is_instance, require_extra

with require_extra("sklearn"):
    from sklearn.utils.validation import check_array, validate_data


def validate_samples(estimator: Any, X: Any, reset: bool) -> InputMatrix:
    """Convert ``X``. Record its feature names and count if ``reset``, otherwise check them."""
    X, is_dataframe = stack_masked_rows(X), is_data_frame(X)
    is_labelled = is_dataframe or is_instance(X, "xarray", "DataArray")
    # Fast path: on a short batch, scikit-learn's checks would dominate the run time.
    is_ndarray = type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "iuf"
    if not (is_labelled or is_ndarray or isinstance(X, np.ma.MaskedArray)):
        reject_lazy_array(X, "X")
        # The core detects infinities without an extra pass.
        X = check_array(X, dtype="numeric", ensure_all_finite=False, estimator=estimator)
    source = to_input_matrix(X, name="X")
    is_unnamed = is_ndarray and not hasattr(estimator, "feature_names_in_")
    if reset or not (is_unnamed and X.shape[1] == estimator.n_features_in_):
        data = X if is_dataframe else source.values
        validate_data(estimator, data, reset=reset, skip_check_array=True)
    return source


def validate_features(estimator: Any, count: int, reset: bool) -> None:
    """Record or check the number of features of rows that have no feature names."""
    validate_data(estimator, np.empty((1, count)), reset=reset, skip_check_array=True)
