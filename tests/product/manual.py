"""Follows the manual's pages. docs/contributing.md gives the rules for each kind of block."""

import re
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"(?:<!-- needs: ([^\n]*) -->\n)?^```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE
)

# Run by test_packages.py, by .ci/run, and by hand, since it is a measurement.
RUN_ELSEWHERE = {"a clone", "the whole build", "a quiet machine"}

# Two ranks of a healthy job, which leave their dumps behind.
JOB = """
import os, sys, torch, torch.distributed as dist
os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "TORCH_FR_BUFFER_SIZE": "100"}
dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=int(sys.argv[1]), world_size=2)
dist.all_reduce(torch.ones(4))
with open(f"dumps/rank_{sys.argv[1]}", "wb") as file:
    file.write(torch._C._distributed_c10d._dump_fr_trace())
"""
PLAN = """
mesh: [tp: 2]
params: {w: "normal([2, 4])"}
model: [y: "sum(w, 0)"]
place: {w: {tp: shard(0)}, y: {tp: replicate}}
"""
LOG = "".join(
    f"node:{pid}:{pid} [{rank}] NCCL INFO ncclCommInitRank comm 0x{pid} rank {rank} nranks 2 "
    f"cudaDev {rank} commId 0xabc - Init COMPLETE\n"
    f"node:{pid}:{pid} [{rank}] NCCL INFO AllReduce: opCount 0 sendbuff 0x1 recvbuff 0x1 count 4 "
    f"datatype 7 op 0 root 0 comm 0x{pid} [nranks=2] stream 0x1\n"
    for rank, pid in enumerate([100, 101])
)


def steady(output):
    """Times vary, and so may the last digits of an error, which can move a line break."""
    output = re.sub(r"\d+\.\d\d s\b", "TIME", output)
    return " ".join(re.sub(r"\d\.\d+e-1\d", "TINY", output).split())


class Reader:
    """Follows one page in a folder of its own."""

    def __init__(self, folder, environment):
        for name in ("specs", "examples", "build", "scripts"):
            (folder / name).symlink_to(ROOT / name)
        self.folder = self.here = folder
        self.environment = environment

    def shell(self, script):
        return subprocess.run(
            ["bash", "-c", script],
            cwd=self.here,
            env=self.environment,
            text=True,
            check=False,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def succeed(self, script):
        done = self.shell("set -e\n" + script)
        assert done.returncode == 0, script + done.stdout
        return done.stdout

    def output_of(self, command):
        if command.startswith("cd "):
            self.here /= command.removeprefix("cd ")
            return ""
        return self.shell(command).stdout

    def follow(self, page):
        settings = {
            "a job's files": self.with_a_jobs_files,
            "a launcher": self.with_a_launcher,
            "a GPU machine": self.as_if_on_a_gpu_machine,
        }
        for needs, language, body in BLOCK.findall(page.read_text()):
            if needs:
                if needs not in RUN_ELSEWHERE:
                    settings[needs](body)
                continue
            named = re.match(r"# (\S+\.(ya?ml|py))\n", body)
            if named:
                (self.folder / named[1]).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / named[1]).write_text(body)
            elif language == "yaml":
                (self.folder / "shown.yaml").write_text(body)
                self.succeed("shardcheck run shown.yaml")
            elif language == "sh":
                self.succeed(body)
            elif language == "python":
                self.succeed(f"python -c {shlex.quote(body)}")
            elif language == "console":
                for command, shown in re.findall(
                    r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", body, re.MULTILINE
                ):
                    assert steady(self.output_of(command)) == steady(shown), command

    def with_a_jobs_files(self, script):
        for name, contents in {"job.py": JOB, "plan.yaml": PLAN, "slurm-1234.out": LOG}.items():
            (self.here / name).write_text(contents)
        self.succeed("mkdir dumps; python job.py 0 & python job.py 1; wait $!")
        self.succeed("shardcheck run plan.yaml --record capture")
        self.succeed(script)

    def with_a_launcher(self, script):
        """torchrun's store listens on every interface, so it gets a network with only loopback."""
        inside = f"set -e; ip link set lo up; export GLOO_SOCKET_IFNAME=lo\n{script}"
        self.succeed(f"unshare --net --map-root-user bash -c {shlex.quote(inside)}")

    def as_if_on_a_gpu_machine(self, script):
        """With no GPU, a command must get as far as saying so. tests/real goes further."""
        if not (ROOT / "build/libshardcheck_cuda.so").exists():
            return
        for command in script.splitlines():
            done = self.shell(f"export CUDA_VISIBLE_DEVICES=\n{command}")
            has_no_gpu = done.returncode == 3 and "there is no" in done.stdout
            assert has_no_gpu or (done.returncode == 0 and "gpu-bundle" in command), done.stdout
