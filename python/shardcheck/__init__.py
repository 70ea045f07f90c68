"""Check a PyTorch or Paddle training step for hangs and wrong gradients.

This package only records what each rank does. The `shardcheck` program does all the matching,
comparison and diagnosis.
"""

from shardcheck._checks import capture, verify
from shardcheck._program import compare, trace
from shardcheck._recorder import observe
from shardcheck._recording import recording
from shardcheck._report import CheckFailed, Finding, Inconclusive, RankError, Report

__all__ = [
    "CheckFailed",
    "Finding",
    "Inconclusive",
    "RankError",
    "Report",
    "capture",
    "compare",
    "observe",
    "recording",
    "trace",
    "verify",
]
