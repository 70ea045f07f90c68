"""Follows the manual's pages. docs/contributing.md gives the rules for each kind of block."""

import contextlib
import math
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"(?:<!-- needs: ([^\n]*) -->\n)?^```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE
)

RUN_ELSEWHERE = {
    "a clone": "test_packages.py runs it",
    "the whole build": ".ci/run runs it",
    "a quiet machine": "it is a measurement, and is run by hand",
}
PRIVATE_NETWORK = "unshare --net --map-root-user"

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


class CannotRun(Exception):
    """A block was not run, or not to its end. The message says why."""


@dataclass(frozen=True)
class Block:
    line: int
    needs: str | None
    language: str
    body: str

    @property
    def file_name(self):
        """A block that begins with a file's name is only saved, for later blocks to use."""
        named = re.match(r"# (\S+\.(ya?ml|py))\n", self.body)
        return named[1] if named and not self.needs else None


def blocks_of(page):
    text = page.read_text()
    return [
        Block(text.count("\n", 0, found.start(2)) + 1, *found.groups())
        for found in BLOCK.finditer(text)
    ]


def steady(output):
    """Times vary, and so may the last digits of an error, which can move a line break."""
    output = re.sub(r"\d+\.\d\d s\b", "TIME", output)
    return " ".join(re.sub(r"\d\.\d+e-1\d", "TINY", output).split())


class Reader:
    """Follows one page in a folder of its own."""

    def __init__(self, page, folder, environment):
        for name in ("specs", "examples", "build", "scripts"):
            (folder / name).symlink_to(ROOT / name)
        self.folder = self.here = folder
        self.environment = environment
        self.unread = blocks_of(page)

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

    def catch_up(self, line=math.inf):
        """Runs the unread blocks above that line, since later blocks use the files they leave."""
        while self.unread and self.unread[0].line < line:
            with contextlib.suppress(CannotRun):
                self.run(self.unread.pop(0))

    def follow(self, block):
        self.catch_up(block.line)
        self.unread.remove(block)
        self.run(block)

    def run(self, block):
        settings = {
            "a job's files": self.with_a_jobs_files,
            "a launcher": self.with_a_launcher,
            "a GPU machine": self.as_if_on_a_gpu_machine,
        }
        if block.needs in RUN_ELSEWHERE:
            raise CannotRun(f"it needs {block.needs}: {RUN_ELSEWHERE[block.needs]}")
        if block.needs:
            settings[block.needs](block.body)
        elif block.file_name:
            (self.folder / block.file_name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / block.file_name).write_text(block.body)
        elif block.language == "yaml":
            (self.folder / "shown.yaml").write_text(block.body)
            self.succeed("shardcheck run shown.yaml")
        elif block.language == "sh":
            self.succeed(block.body)
        elif block.language == "python":
            self.succeed(f"python -c {shlex.quote(block.body)}")
        elif block.language == "console":
            commands = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.body, re.MULTILINE)
            assert commands, "a console block needs a command"
            for command, shown in commands:
                assert steady(self.output_of(command)) == steady(shown), command
        else:
            raise CannotRun(f"a {block.language} block is an illustration, with no command to run")

    def with_a_jobs_files(self, script):
        for name, contents in {"job.py": JOB, "plan.yaml": PLAN, "slurm-1234.out": LOG}.items():
            (self.here / name).write_text(contents)
        self.succeed("mkdir dumps; python job.py 0 & python job.py 1; wait $!")
        self.succeed("shardcheck run plan.yaml --record capture")
        self.succeed(script)

    def with_a_launcher(self, script):
        """torchrun's store listens on every interface, so it gets a network with only loopback."""
        tried = self.shell(f"{PRIVATE_NETWORK} ip link set lo up")
        if tried.returncode != 0:
            raise CannotRun(f"it needs a private network: {tried.stdout.strip()}")
        inside = f"set -e; ip link set lo up; export GLOO_SOCKET_IFNAME=lo\n{script}"
        self.succeed(f"{PRIVATE_NETWORK} bash -c {shlex.quote(inside)}")

    def as_if_on_a_gpu_machine(self, script):
        """With no GPU, a command must get as far as saying so. tests/real goes further."""
        if not (ROOT / "build/libshardcheck_cuda.so").exists():
            raise CannotRun("it needs a GPU, and this build has no CUDA backend")
        for command in script.splitlines():
            done = self.shell(f"export CUDA_VISIBLE_DEVICES=\n{command}")
            has_no_gpu = done.returncode == 3 and "there is no" in done.stdout
            assert has_no_gpu or (done.returncode == 0 and "gpu-bundle" in command), done.stdout
        raise CannotRun("it needs a GPU: with none, its commands got as far as saying so")
