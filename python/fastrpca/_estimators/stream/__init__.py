"""Learning from a stream: its rows are solved in blocks, and the blocks' summaries are merged."""

from .blocks import Stream, StreamSettings
from .summary import Summary, summarize_training

__all__ = ["Stream", "StreamSettings", "Summary", "summarize_training"]
