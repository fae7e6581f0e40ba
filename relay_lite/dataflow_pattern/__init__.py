"""Patterns over dataflow graphs, and matching, rewriting and partitioning by them."""

from relay_lite.dataflow_pattern import patterns
from relay_lite.dataflow_pattern.matcher import match
from relay_lite.dataflow_pattern.partitioning import partition
from relay_lite.dataflow_pattern.patterns import *  # noqa: F403
from relay_lite.dataflow_pattern.rewriting import DFPatternCallback, rewrite

__all__ = ["DFPatternCallback", "match", "partition", "rewrite"]
__all__ += patterns.__all__
