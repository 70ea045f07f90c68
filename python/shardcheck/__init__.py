"""Check a PyTorch or Paddle training step for hangs and wrong gradients.

This package records what each rank does. The `shardcheck` program does the matching, comparison
and diagnosis.

Each folder imports only those listed before it:

    _core      meshes, names, placements, reports, and running the program
    _record    follows one rank through its training steps, and writes its record
    _launch    starts and watches a process for each rank
    _torch     what `_record` and `_launch` need to know of PyTorch; `_paddle` does the same
    adapters   public: what `_script` needs to know of Megatron-Core, DeepSpeed and torchtitan
    _script    watches an unchanged PyTorch script, and replays it on one rank
    _api       `capture`, `verify`, `verify_script` and `recording`
"""

from shardcheck._api.capture import capture
from shardcheck._api.recording import observe, recording
from shardcheck._api.verify import verify
from shardcheck._api.verify_script import verify_script
from shardcheck._core.errors import CheckFailed, Inconclusive, RankError, ShardcheckError
from shardcheck._core.program import compare, trace
from shardcheck._core.report import Finding, Report

__all__ = [
    "CheckFailed",
    "Finding",
    "Inconclusive",
    "RankError",
    "Report",
    "ShardcheckError",
    "capture",
    "compare",
    "observe",
    "recording",
    "trace",
    "verify",
    "verify_script",
]
