//! The default method on a matrix that is not in memory: on disk, or spread over machines.
//!
//! The caller partitions the tall view of M into blocks of whole rows, and moves the messages.
//! [`solve_block`] is a pure function, so lost work can be repeated.
//!
//! ```
//! use fastrpca::distributed::{BlockExecutor, BlockLayout, solve_block, solve_blocks};
//! use fastrpca::{Matrix, Result, Settings};
//! use ndarray::{Array2, Axis};
//!
//! struct Blocks(Array2<f64>);
//!
//! impl BlockExecutor for Blocks {
//!     fn read_rows(&mut self, rows: &[usize]) -> Result<Array2<f64>> {
//!         Ok(self.0.select(Axis(0), rows))
//!     }
//!
//!     fn map_blocks(&mut self, request: &[u8], consume: &mut (dyn FnMut(&[u8]) -> Result<()> + Send)) -> Result<()> {
//!         for (index, rows) in self.0.axis_chunks_iter(Axis(0), 3000).enumerate() {
//!             let block = Matrix::<f64>::from_rows(rows)?;
//!             consume(&solve_block(&block, 3000 * index, request, None, &mut || false)?)?;
//!         }
//!         Ok(())
//!     }
//! }
//!
//! let values = Array2::from_shape_fn((9000, 40), |(i, j)| (i as f64).sin() * (j as f64).cos());
//! let layout = BlockLayout { tall_shape: values.dim(), is_transposed: false, epsilon: f64::EPSILON };
//! let solution = solve_blocks(&mut Blocks(values), layout, Settings::default(), &mut ())?;
//! assert_eq!(solution.low_rank.left.dim(), (9000, 1));
//! # Ok::<(), fastrpca::Error>(())
//! ```

use ndarray::{Array2, Axis};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result, require};
use crate::matrix::Matrix;
use crate::observer::Observer;
use crate::settings::{Method, Settings};
use crate::simd::Real;
use crate::solution::Solution;
use crate::solvers::adaptive::{
    Model, PassOptions, PassSums, RowResults, RowSource, SampleSize, fit_source, run_pass,
};
pub use crate::solvers::adaptive::{ORIENTATION_CORNER_LEN, prefers_transpose};

/// Messages pass between processes, whose versions must agree. They are not for storage.
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Gives access to the blocks.
pub trait BlockExecutor {
    /// Returns the given increasing `rows` of the tall view, with NaN for missing entries.
    fn read_rows(&mut self, rows: &[usize]) -> Result<Array2<f64>>;

    /// Applies [`solve_block`] to every block, and passes the responses to `consume` in order.
    fn map_blocks(
        &mut self,
        request: &[u8],
        consume: &mut (dyn FnMut(&[u8]) -> Result<()> + Send),
    ) -> Result<()>;
}

/// Describes the matrix that the blocks form.
#[derive(Debug, Clone, Copy)]
pub struct BlockLayout {
    /// The shape of the tall view.
    pub tall_shape: (usize, usize),
    /// Whether the tall view is the transpose of M. For a square M, see [`prefers_transpose`].
    pub is_transposed: bool,
    /// The rounding unit of the entries.
    pub epsilon: f64,
}

/// An infinite entry is data to the worker, so that the coordinator can report its position in M.
type Response = std::result::Result<(RowResults, PassSums), (usize, usize)>;

fn encode_message(message: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_vec(&(VERSION, message))
        .map_err(|error| Error::InvalidArgument(format!("cannot encode a message: {error}")))
}

fn decode_message<Message: DeserializeOwned>(bytes: &[u8]) -> Result<Message> {
    let convert_error = |error| Error::InvalidArgument(format!("cannot decode a message: {error}"));
    let (version, body) = postcard::take_from_bytes::<&str>(bytes).map_err(convert_error)?;
    require!(
        version == VERSION,
        "a message is from fastrpca {version}, but this is {VERSION}; install one version everywhere"
    );
    postcard::from_bytes(body).map_err(convert_error)
}

/// Answers `request` for `block`, which must come from [`Matrix::from_rows`] and starts at
/// `first_row` of the tall view.
pub fn solve_block<T: Real>(
    block: &Matrix<T>,
    first_row: usize,
    request: &[u8],
    threads: Option<usize>,
    is_interrupted: &mut dyn FnMut() -> bool,
) -> Result<Vec<u8>> {
    let (model, options): (Model, PassOptions) = decode_message(request)?;
    model.validate_block(block)?;
    fastrpca_lapack::use_one_thread();
    let response: Response =
        match run_pass(block, first_row, &model, &options, threads, is_interrupted) {
            Err(Error::InfiniteEntry { row, column }) => Err((first_row + row, column)),
            other => Ok(other?),
        };
    encode_message(&response)
}

/// Returns what [`decompose`](crate::decompose()) would. On ordinary data it calls each method of
/// `executor` once.
pub fn solve_blocks(
    executor: &mut dyn BlockExecutor,
    layout: BlockLayout,
    settings: Settings,
    observer: &mut dyn Observer,
) -> Result<Solution> {
    let BlockLayout { tall_shape: (row_count, column_count), is_transposed, .. } = layout;
    settings.validate(if is_transposed {
        (column_count, row_count)
    } else {
        (row_count, column_count)
    })?;
    require!(
        settings.method == Method::Adaptive,
        "method {} does not run in blocks",
        settings.method
    );
    fastrpca_lapack::use_one_thread();
    let source = &mut BlockSource {
        executor,
        layout,
        cached_rows: Vec::new(),
        cache: Array2::zeros((0, column_count)),
    };
    let fit = fit_source(source, settings, observer)
        .map_err(|error| error.into_input_order(is_transposed))?;
    Ok(fit.into_solution()?.into_input_orientation(is_transposed, settings.rank.unwrap_or(0)))
}

struct BlockSource<'a> {
    executor: &'a mut dyn BlockExecutor,
    layout: BlockLayout,
    cached_rows: Vec<usize>,
    cache: Array2<f64>,
}

impl RowSource for BlockSource<'_> {
    fn get_shape(&self) -> (usize, usize) {
        self.layout.tall_shape
    }

    fn get_epsilon(&self) -> f64 {
        self.layout.epsilon
    }

    fn read_rows(&mut self, rows: &[usize]) -> Result<Array2<f64>> {
        if rows.iter().any(|row| self.cached_rows.binary_search(row).is_err()) {
            // A read may decode every block, so it also takes the rows of the next sample.
            self.cached_rows =
                [rows, &SampleSize::for_noisy_data(self.get_shape(), 0).select_rows()].concat();
            self.cached_rows.sort_unstable();
            self.cached_rows.dedup();
            self.cache = self.executor.read_rows(&self.cached_rows)?;
            let (actual, expected) =
                (self.cache.dim(), (self.cached_rows.len(), self.get_shape().1));
            require!(
                actual == expected,
                "read_rows returned shape {actual:?}, expected {expected:?}"
            );
        }
        let indices = Vec::from_iter(
            rows.iter().map(|row| self.cached_rows.partition_point(|cached| cached < row)),
        );
        Ok(self.cache.select(Axis(0), &indices).as_standard_layout().into_owned())
    }

    fn solve_all_rows(
        &mut self,
        model: &Model,
        options: &PassOptions,
        _: &mut dyn FnMut() -> bool,
    ) -> Result<(RowResults, PassSums)> {
        let (row_count, column_count) = self.get_shape();
        let mut results = RowResults::zeros(model.get_component_count(), row_count)?;
        let mut total = PassSums::zeros(column_count, options);
        self.executor.map_blocks(&encode_message(&(model, options))?, &mut |response| {
            let (rows, sums) = decode_message::<Response>(response)?
                .map_err(|(row, column)| Error::InfiniteEntry { row, column })?;
            let range = total.row_count..total.row_count + sums.row_count;
            require!(range.end <= row_count, "the blocks have more than {row_count} rows");
            results.assign_range(range, &rows);
            total.add_sums(sums, options.max_listed_rows);
            Ok(())
        })?;
        require!(
            total.row_count == row_count,
            "the blocks have {} rows, expected {row_count}",
            total.row_count
        );
        Ok((results, total))
    }
}
