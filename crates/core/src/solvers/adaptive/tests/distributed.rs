use super::*;
use crate::distributed::{BlockExecutor, BlockLayout, solve_block, solve_blocks};
use crate::{Error, Matrix, Result, Settings, Solution, decompose};

const SHAPE: (usize, usize) = (7000, 12);

struct CountingExecutor<'a> {
    values: &'a Array2<f64>,
    block_height: usize,
    /// The calls of `read_rows` and of `map_blocks`.
    call_counts: (usize, usize),
}

impl BlockExecutor for CountingExecutor<'_> {
    fn read_rows(&mut self, rows: &[usize]) -> Result<Array2<f64>> {
        self.call_counts.0 += 1;
        Ok(self.values.select(Axis(0), rows))
    }

    fn map_blocks(
        &mut self,
        request: &[u8],
        consume: &mut (dyn FnMut(&[u8]) -> Result<()> + Send),
    ) -> Result<()> {
        self.call_counts.1 += 1;
        for (index, rows) in self.values.axis_chunks_iter(Axis(0), self.block_height).enumerate() {
            let (block, first_row) = (Matrix::<f64>::from_rows(rows)?, index * self.block_height);
            consume(&solve_block(&block, first_row, request, Some(1), &mut || false)?)?;
        }
        Ok(())
    }
}

fn solve_in_blocks(
    values: &Array2<f64>,
    block_height: usize,
) -> Result<(Solution, (usize, usize))> {
    let mut executor = CountingExecutor { values, block_height, call_counts: (0, 0) };
    let layout =
        BlockLayout { tall_shape: values.dim(), is_transposed: false, epsilon: f64::EPSILON };
    let solution = solve_blocks(&mut executor, layout, Settings::default(), &mut ())?;
    Ok((solution, executor.call_counts))
}

fn compute_low_rank(solution: &Solution) -> Array2<f64> {
    solution.low_rank.left.dot(&solution.low_rank.right)
}

#[test]
fn test_solve_blocks_matches_the_solve_in_memory_with_one_pass() {
    for values in [generate_low_rank(SHAPE, 2, 0), generate_noisy(SHAPE, 2)] {
        let values = add_outliers(&values, 2);
        let matrix = Matrix::<f64>::new(values.view()).unwrap();
        let expected = decompose(&matrix, Settings::default(), &mut ()).unwrap();
        let (solution, call_counts) = solve_in_blocks(&values, 999).unwrap();
        assert_close(&compute_low_rank(&solution), &compute_low_rank(&expected), 1e-5);
        assert_eq!((solution.low_rank.get_rank(), call_counts), (2, (1, 1)));
    }
}

#[test]
fn test_solve_blocks_reports_the_position_of_an_infinite_entry() {
    let mut values = generate_low_rank(SHAPE, 2, 0);
    values[(6001, 5)] = f64::INFINITY;
    let result = solve_in_blocks(&values, 999);
    assert!(matches!(result, Err(Error::InfiniteEntry { row: 6001, column: 5 })));
}

#[test]
fn test_solve_block_rejects_a_damaged_request() {
    let values = generate_gaussian((5, 3), 0);
    let block = Matrix::<f64>::from_rows(values.view()).unwrap();
    let result = solve_block(&block, 0, &[255; 3], None, &mut || false);
    assert!(matches!(result, Err(Error::InvalidArgument(_))));
}
