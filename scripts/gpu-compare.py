"""Runs torchrun scripts on the real GPU and on the virtual one, and compares the two records.

A script must draw its random numbers on the CPU, as the virtual GPU's are not CUDA's.
Exit status: 0 all agree, 1 some differ or fail, 2 bad usage, 3 some could not be compared.
"""

from __future__ import annotations

import argparse
import functools
import importlib.util
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

HERE = Path(__file__).resolve().parent
NO_GPU = 77  # The status of a real rank whose PyTorch sees none.


def run_script(script: Path) -> None:
    with mock.patch.object(sys, "argv", [str(script)]):
        runpy.run_path(str(script), run_name="__main__")


def join_real_job(rank: int, ranks: int, device: str, store: Path) -> None:
    import torch
    import torch.distributed as dist

    gpus = torch.cuda.device_count() if device == "cuda" else ranks
    if gpus == 0:
        sys.exit(NO_GPU)
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_RANK=str(rank % gpus))
    os.environ.update(NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
    if gpus < ranks:  # As with --share-gpus, each rank poses as a host of its own.
        os.environ.update(NCCL_HOSTID=f"rank-{rank}", NCCL_NET="Socket", NCCL_NVLS_ENABLE="0")
    if device == "cuda":
        torch.cuda.set_device(rank % gpus)
    backend = "nccl" if device == "cuda" else "gloo"
    dist.init_process_group(backend, f"file://{store}", rank=rank, world_size=ranks)


def serve_as_real_rank(options: argparse.Namespace) -> None:
    """One process runs script after script, since PyTorch and NCCL take long to start."""
    import torch
    import torch.distributed as dist

    import shardcheck

    join_real_job(options.rank, options.ranks, options.device, options.store)
    for script in options.scripts:
        torch.manual_seed(0)
        torch.set_default_dtype(torch.float32)
        with (
            mock.patch.multiple(
                dist, init_process_group=mock.Mock(), destroy_process_group=mock.Mock()
            ),
            shardcheck.recording(options.out / script.stem / "real"),
        ):
            run_script(script)
        dist.barrier()
        (options.store.parent / f"{script.stem}.done").touch()
    dist.destroy_process_group()


def run_on_real_ranks(options: argparse.Namespace, scripts: list[Path]) -> tuple[int, int | None]:
    """How many scripts have ended, and the status of a rank that failed; None if time ran out."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, __file__, *map(str, scripts), f"--out={options.out}"]
        command += [f"--ranks={options.ranks}", f"--device={options.device}"]
        command.append(f"--store={scratch}/store")
        hidden = {"CUDA_VISIBLE_DEVICES": ""} if options.device == "cpu" else {}
        ranks = [
            subprocess.Popen([*command, f"--rank={rank}"], env=os.environ | hidden)
            for rank in range(options.ranks)
        ]
        done, deadline = 0, time.monotonic() + options.timeout
        try:
            while time.monotonic() < deadline:
                time.sleep(0.05)
                statuses = [rank.poll() for rank in ranks]
                if (now_done := len(list(Path(scratch).glob("*.done")))) > done:
                    done, deadline = now_done, time.monotonic() + options.timeout
                if any(statuses) or None not in statuses:
                    return done, next(filter(None, statuses), 0)
            return done, None
        finally:
            for rank in ranks:
                rank.kill()
                rank.wait()


def compare_with_virtual_gpu(options: argparse.Namespace, script: Path) -> int:
    import shardcheck
    from shardcheck._api.frameworks import TORCH
    from shardcheck._core.mesh import Mesh
    from shardcheck._launch.job import Job
    from shardcheck._launch.pickling import pickled
    from shardcheck._launch.processes import run_ranks
    from shardcheck._launch.scratch import scratch_folder
    from shardcheck._record.options import RecordOptions

    real, virtual = (options.out / script.stem / side for side in ("real", "virtual"))
    with scratch_folder() as scratch, mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=""):
        job = Job(
            framework=TORCH,
            mesh=Mesh(options.ranks),
            backend="gloo",
            pickled_task=pickled((functools.partial(run_script, script), RecordOptions())),
            record=virtual,
            scratch=scratch,
            timeout=options.timeout,
        )
        outcomes = run_ranks(job, range(options.ranks)).values()
    if stops := [outcome.stop for outcome in outcomes if outcome.stop]:
        print(f"FAIL  {script.name} ends early on the virtual GPU: {stops[0].message}", flush=True)
        return 1
    report = shardcheck.compare(real, virtual)
    print(report.text.replace(f"{options.out}/", ""), flush=True)
    return {"pass": 0, "inconclusive": 3}.get(report.status, 1)


def compare_all(options: argparse.Namespace) -> int:
    for module in ("torch", "cloudpickle", "numpy", "safetensors", "shardcheck"):
        if not importlib.util.find_spec(module):
            print(f"SKIP  {sys.executable} has no {module}")
            return 3
    statuses = set()
    scripts = list(options.scripts)
    while scripts:
        done, status = run_on_real_ranks(options, scripts)
        if status == NO_GPU:
            print(f"SKIP  the PyTorch of {sys.executable} sees no GPU")
            return 3
        statuses |= {compare_with_virtual_gpu(options, script) for script in scripts[:done]}
        if done < len(scripts):
            word, how = ("INCONCLUSIVE", "stalls") if status is None else ("FAIL", "ends early")
            print(f"{word}  {scripts[done].name} {how} on the real ranks", flush=True)
            statuses.add(3 if status is None else 1)
        scripts = scripts[done + 1 :]
    return 1 if 1 in statuses else max(statuses)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    shipped = sorted((HERE / "gpu-scripts").glob("*.py"))
    parser.add_argument("scripts", nargs="*", type=Path, default=shipped)
    parser.add_argument("--ranks", type=int, default=2, help="they share GPUs if there are too few")
    parser.add_argument("--out", type=Path, help="a new folder, to keep the records in")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for each script")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu: plain PyTorch over gloo"
    )
    parser.add_argument("--rank", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--store", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank is not None:
        serve_as_real_rank(options)
        return 0
    options.scripts = [script.resolve() for script in options.scripts]
    names = {script.stem for script in options.scripts if script.is_file()}
    if len(names) < len(options.scripts) or options.ranks < 1:
        parser.error("it needs at least one rank, and scripts that exist and differ in name")
    if options.out and options.out.exists():
        parser.error(f"{options.out} exists already")
    with tempfile.TemporaryDirectory() as scratch:
        options.out = (options.out or Path(scratch)).resolve()
        return compare_all(options)


if __name__ == "__main__":
    sys.exit(main())
