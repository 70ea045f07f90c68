"""Real gloo jobs that die under torchrun, and what `trace` makes of their output."""

import os
import socket
import subprocess
import sys

import pytest
from private_network import ON_LOOPBACK, require_private_network

import shardcheck

pytest.importorskip("torch")

JOB = """\
import datetime, os, signal, time
import torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
group, size = dist.new_group(timeout=datetime.timedelta(seconds={timeout})), 4
if dist.get_rank() == {culprit}:
    {fault}
else:
    # So that it has its say, however busy this machine is.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
dist.all_reduce(torch.ones(size), group=group)
"""
FAULT_LINE, CALL_LINE = 7, 11


@pytest.fixture
def first_failure(tmp_path):
    """Runs a job in which `fault` is the code of the last rank but one."""
    require_private_network()

    def run(fault, ranks=2, timeout=100, **environment):
        script, log = tmp_path / "job.py", tmp_path / "job.log"
        script.write_text(JOB.format(culprit=ranks - 2, fault=fault, timeout=timeout))
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
        with log.open("w") as output:
            subprocess.run(
                [*ON_LOOPBACK, *torchrun, f"--nproc-per-node={ranks}", script],
                env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | environment,
                stdout=output,
                stderr=subprocess.STDOUT,
                timeout=300,
                check=False,
            )
        report = shardcheck.trace(log)
        assert [finding.ranks for finding in report.findings] == [[ranks - 2]], log.read_text()
        (host,) = report.findings[0].hosts
        assert host.split(".")[0] in ("localhost", socket.gethostname().split(".")[0])
        return report.findings[0]

    return run


def test_an_exception(first_failure):
    # The peer may lose its connection and exit first, and torchrun then names the peer.
    finding = first_failure("signal.signal(signal.SIGTERM, signal.SIG_IGN); {}['ids']")
    assert (finding.kind, finding.action, finding.line) == ("crash", "change-code", FAULT_LINE)
    assert "KeyError: 'ids'" in finding.message and finding.file.endswith("job.py")


def test_a_kill(first_failure):
    finding = first_failure("os.kill(os.getpid(), signal.SIGKILL)")
    assert finding.kind == "crash" and "SIGKILL" in finding.message


def test_an_exit_with_no_error(first_failure):
    finding = first_failure("os._exit(0)")
    assert (finding.kind, finding.cause) == ("crash", "early-exit")


def test_a_rank_that_never_comes(first_failure):
    finding = first_failure("time.sleep(300)", ranks=3, timeout=3)
    assert finding.kind == "hang" and f"job.py:{CALL_LINE}" in finding.message


def test_a_tensor_of_another_shape(first_failure):
    fault = "signal.signal(signal.SIGTERM, signal.SIG_IGN); size = (2, 2)"
    finding = first_failure(fault, ranks=3, TORCH_DISTRIBUTED_DEBUG="DETAIL")
    assert (finding.kind, finding.line) == ("mismatch", CALL_LINE)
    assert "rank 1 calls allreduce of [2, 2] Float" in finding.message
