"""Buffers batches of any size into blocks that are large enough to solve."""

import math
from typing import NamedTuple, Self

import numpy as np

from ..._core.options import SolverOptions
from ..._utils.errors import raise_on_overflow
from ..._utils.inputs import InputMatrix
from ..._utils.migrations import State
from ..._utils.types import Array
from ..._utils.warnings import emit_convergence_warning
from ..factor_fit import solve_samples
from ..samples import Samples
from ..training import TrainingSettings, analyze_solution
from .merge import merge_summaries
from .summary import Summary, summarize_training

# A longer block is hardly faster per row.
MAX_BLOCK_ROWS = 2048
# A block of wide rows is shorter, to hold about this many entries.
MAX_BLOCK_ENTRIES = 1 << 23
# With fewer rows, in all or per component, the solver starts to miss components.
MIN_BLOCK_ROWS = 64
ROWS_PER_COMPONENT = 12
# The rows of a block are forgotten together, so it is short beside the half-life.
BLOCKS_PER_HALF_LIFE = 2


class StreamSettings(NamedTuple):
    options: SolverOptions
    training: TrainingSettings
    half_life: float | None


class Stream:
    """``summary`` describes the full blocks so far, and at the start some pending rows too."""

    def __init__(self, start: Summary | None = None) -> None:
        self.summary = self._committed = start
        self.iteration_count = 0
        self._buffer: Array = np.empty((0, 0), np.float32)
        # The rows in the buffer, and how many of them `summary` includes.
        self._pending_count = self._previewed_count = 0

    def export_state(self) -> State:
        committed = self._committed and self._committed.to_fields()
        is_committed = self.summary is self._committed
        # Beyond the pending rows, the buffer still has those of the previous block.
        buffer = np.zeros_like(self._buffer)
        buffer[: self._pending_count] = self._buffer[: self._pending_count]
        return {
            "summary": committed if is_committed else self.summary and self.summary.to_fields(),
            "committed": committed,
            "iteration_count": self.iteration_count,
            "buffer": buffer,
            "pending_count": self._pending_count,
            "previewed_count": self._previewed_count,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        stream = cls(state["committed"] and Summary.from_fields(state["committed"]))
        if state["summary"] is not state["committed"]:
            stream.summary = Summary.from_fields(state["summary"])
        stream.iteration_count, stream._buffer = state["iteration_count"], state["buffer"].copy()
        stream._pending_count = state["pending_count"]
        stream._previewed_count = state["previewed_count"]
        return stream

    def add_batch(self, batch: InputMatrix, settings: StreamSettings) -> None:
        try:
            self._add_rows(batch, settings)
        except ArithmeticError, ValueError:
            # Rows that cannot be solved would fail every later call too.
            self._pending_count = self._previewed_count = 0
            raise

    def _add_rows(self, batch: InputMatrix, settings: StreamSettings) -> None:
        (row_count, column_count), start = batch.values.shape, 0
        while start < row_count:
            if self._pending_count == 0:
                shape = self._select_block_length(column_count, settings), column_count
                if self._buffer.shape != shape:
                    # Not `empty`: a cast reads the unused rows too.
                    self._buffer = np.zeros(shape, batch.dtype)
            dtype = np.result_type(self._buffer, batch.dtype)
            self._buffer = self._buffer.astype(dtype, copy=False)
            start += self._copy_rows(batch, start)
            if self._pending_count == len(self._buffer):
                self.summary = self._committed = self._merge_pending(settings)
                self._pending_count = self._previewed_count = 0

        # Pending rows are solved ahead of their block once they would double what is known.
        known_count = self._previewed_count + (self._committed.weight if self._committed else 0)
        is_enough = self._committed is None or self._pending_count >= MIN_BLOCK_ROWS
        if is_enough and self._pending_count - self._previewed_count > known_count:
            self.summary = self._merge_pending(settings)
            self._previewed_count = self._pending_count

    def _select_block_length(self, column_count: int, settings: StreamSettings) -> int:
        forgetting_length = (settings.half_life or math.inf) / BLOCKS_PER_HALF_LIFE
        length = min(MAX_BLOCK_ROWS, MAX_BLOCK_ENTRIES // column_count, forgetting_length)
        block_rank = math.ceil(self._committed.block_rank) if self._committed else 0
        rank = settings.training.rank or block_rank
        return max(int(length), MIN_BLOCK_ROWS, ROWS_PER_COMPONENT * rank)

    def _copy_rows(self, batch: InputMatrix, start: int) -> int:
        """Copy as many rows as the buffer has capacity for, and return their number."""
        rows = slice(start, start + len(self._buffer) - self._pending_count)
        values = batch.values[rows]
        target = self._buffer[self._pending_count : self._pending_count + len(values)]
        target[:] = values
        if batch.observed is not None:
            target[~batch.observed[rows]] = np.nan
        self._pending_count += len(values)
        return len(values)

    @raise_on_overflow()
    def _merge_pending(self, settings: StreamSettings) -> Summary | None:
        options, training_settings, half_life = settings
        block, old = self._buffer[: self._pending_count], self._committed
        if np.isnan(block[0]).all() and np.isnan(block).all():
            return old
        samples = Samples(InputMatrix(block, None, None))
        solution = solve_samples(samples, options, training_settings.center)
        self.iteration_count = len(solution.history)
        # The first few rows of a stream may be too few to converge on.
        if not solution.converged and len(block) >= MIN_BLOCK_ROWS:
            emit_convergence_warning(self.iteration_count)
        new = summarize_training(analyze_solution(solution, samples, training_settings))
        if old is None:
            return new
        if half_life is not None:
            # The second bound is what a stream reaches by itself. It limits a long `fit`.
            max_factor = half_life / math.log(2) / old.weight
            old = old.scale_weight(min(0.5 ** (len(block) / half_life), max_factor))
        rank = None if training_settings.center else training_settings.rank
        return merge_summaries(old, new, rank, is_drifting=half_life is not None)
