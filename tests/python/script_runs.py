"""Running a script as the ranks of one run, for the tests of how runs begin and end."""

import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

from shardcheck._api.frameworks import TORCH
from shardcheck._core.mesh import Mesh
from shardcheck._launch import loopback
from shardcheck._launch.job import Job
from shardcheck._launch.pickling import pickled
from shardcheck._launch.processes import run_ranks
from shardcheck._launch.script import Script
from shardcheck._record.options import RecordOptions

# One line, so that a test's own code starts at line 2.
PRELUDE = (
    "import os, subprocess, sys, time, numpy as np, torch, torch.distributed as dist; "
    "from pathlib import Path; dist.init_process_group('gloo'); rank = dist.get_rank()\n"
)


@dataclass
class Run:
    job: Job
    outcomes: dict

    @property
    def stops(self):
        return {rank: one.stop for rank, one in self.outcomes.items() if one.stop}

    @property
    def stop(self):
        return self.stops[min(self.stops)]

    def output(self, rank=0):
        return self.job.output_path(rank).read_text()

    def require_success(self):
        assert not self.stops, self.stop.message
        assert len(self.outcomes) == self.job.mesh.rank_count
        return self


def run_script(base, code, *, world=1, arguments=(), timeout=120, last="dist.barrier()", **watch):
    """Write `train.py` in the current folder, and run it with its scratch folder in `base`."""
    Path("train.py").write_text(f"{PRELUDE}{textwrap.dedent(code).strip()}\n{last}\n")
    scratch = Path(tempfile.mkdtemp(dir=base))
    options = RecordOptions(values=False, ends_script=True)
    job = Job(
        framework=TORCH,
        mesh=Mesh(world),
        backend="gloo",
        pickled_task=pickled((Script("train.py", list(arguments)), options)),
        record=watch.pop("record", scratch / "record"),
        scratch=scratch,
        timeout=timeout,
        port=loopback.free_port(),
        is_script=True,
        isolates_files=True,
    )
    return Run(job, run_ranks(job, range(world), **watch))
