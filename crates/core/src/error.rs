//! The error type, and allocation that fails with an error.

/// The result of a fallible call in this crate.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. Reaching the iteration limit is not an error.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    /// An argument is out of range, or inconsistent with another.
    #[error("{0}")]
    InvalidArgument(String),
    /// The matrix holds an infinity.
    #[error("M[{row}, {column}] is infinite; set it to NaN to mark it as missing")]
    InfiniteEntry {
        /// The entry's row.
        row: usize,
        /// The entry's column.
        column: usize,
    },
    /// The working memory could not be allocated.
    #[error("cannot allocate {bytes} bytes of working memory")]
    OutOfMemory {
        /// The size of the request that failed.
        bytes: usize,
    },
    /// LAPACK failed, or the arithmetic overflowed.
    #[error("{0}")]
    Numerical(String),
    /// The [`Observer`](crate::Observer) reported an interrupt.
    #[error("the solve was interrupted")]
    Interrupted,
}

impl Error {
    /// Converts a position in the tall view of M to the axis order of M.
    pub(crate) fn into_input_order(self, is_transposed: bool) -> Self {
        match self {
            Self::InfiniteEntry { row, column } if is_transposed => {
                Self::InfiniteEntry { row: column, column: row }
            }
            other => other,
        }
    }
}

/// Returns [`Error::InvalidArgument`] with a formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let is_satisfied: bool = $condition;
        if !is_satisfied {
            return Err($crate::Error::InvalidArgument(format!($($message)+)));
        }
    };
}
pub(crate) use require;

/// Returns `count` copies of `value`, or an error where `vec!` would abort the process.
pub(crate) fn try_vec<T: Clone>(value: T, count: usize) -> Result<Vec<T>> {
    let mut values = try_with_capacity(count)?;
    values.resize(count, value);
    Ok(values)
}

/// Returns an empty vector of capacity `count`, or an error where allocation fails.
pub(crate) fn try_with_capacity<T>(count: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    let bytes = count.saturating_mul(size_of::<T>());
    values.try_reserve_exact(count).map_err(|_| Error::OutOfMemory { bytes })?;
    Ok(values)
}
