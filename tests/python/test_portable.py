"""The code that macOS takes, in a Python from which what only Linux has is taken away."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

pytest.importorskip("torch")
psutil = pytest.importorskip("psutil")

WITHOUT_LINUX = """
import fcntl, os, signal, sys

for module, name in ((signal, "SIGRTMAX"), (fcntl, "F_SETSIG"), (os, "O_PATH"), (os, "sendfile")):
    vars(module).pop(name, None)

def refuse(event, arguments):
    if event == "ctypes.dlsym" and arguments[1] in ("prctl", "syscall"):
        raise SystemError(f"only Linux has {arguments[1]}")
    if event in ("open", "os.listdir") and str(arguments[0]).startswith("/proc"):
        frame = sys._getframe(1)
        while any(name in frame.f_code.co_filename for name in ("pathlib", "confinement")):
            frame = frame.f_back
        if frame.f_globals["__name__"].startswith("shardcheck."):
            raise SystemError(f"only Linux has {arguments[0]}")

sys.addaudithook(refuse)
"""

# It runs one script, and prints how that has ended.
LAUNCHER = """
import sys
from pathlib import Path
from script_runs import run_script

done = run_script(Path(sys.argv[1]), sys.argv[2], timeout=1, last="")
print(done.output(), done.stop.message)
"""


@pytest.fixture
def launch(project, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_LINUX)
    paths = [str(tmp_path), os.path.dirname(__file__), *sys.path]
    variables = {"SHARDCHECK_PORTABLE": "1", "PYTHONPATH": os.pathsep.join(paths)}

    def start(*arguments):
        return subprocess.Popen(
            [sys.executable, "-c", *arguments],
            env=os.environ | variables | {"TMPDIR": str(tmp_path)},
            stdout=subprocess.PIPE,
            text=True,
        )

    return start


def has_ended(pid):
    try:
        process = psutil.Process(pid)
        for _ in range(100):
            if process.status() == psutil.STATUS_ZOMBIE or psutil.wait_procs([process], 0.1)[0]:
                return True
        process.kill()
    except psutil.NoSuchProcess:
        return True
    return False


def test_a_script_is_kept_from_files_asked_for_its_line_and_ended(launch, project, tmp_path):
    (project / "old").mkdir()
    (project / "old/log").write_text("kept")
    code = """
        import shutil, tempfile
        with open("old/log", "a") as file: file.write("+more")
        said = Path("old/log").read_text()
        shutil.rmtree("old"); shutil.rmtree(shutil.copytree(".", tempfile.mkdtemp() + "/copy"))
        child = subprocess.Popen(["sleep", "300"], start_new_session=True)
        print(child.pid, said, os.path.exists("old"), sys.flags.hash_randomization)
        time.sleep(300)
    """
    child, *words = launch(LAUNCHER, tmp_path, code).communicate(timeout=200)[0].split()
    assert words[:3] == ["kept+more", "False", "0"]
    assert words[-1].endswith("train.py:8)")
    assert (project / "old/log").read_text() == "kept"
    assert has_ended(int(child))


def test_a_stuck_rank_and_its_child_end_when_the_launcher_is_killed(launch, tmp_path):
    (tmp_path / "stuck.py").write_text(
        textwrap.dedent("""
            import ctypes, os, subprocess
            from shardcheck._launch.lifetime import end_with_launcher

            def rank():
                end_with_launcher()
                print(os.getpid(), subprocess.Popen(["sleep", "300"]).pid, flush=True)
                ctypes.PyDLL(None).sleep(300)  # It holds the GIL.
        """)
    )
    start = "multiprocessing.get_context('spawn').Process(target=stuck.rank).start()"
    with launch(f"import multiprocessing, stuck; {start}") as launcher:
        pids = [int(word) for word in launcher.stdout.readline().split()]
        were_running = list(map(psutil.pid_exists, pids))
        launcher.send_signal(signal.SIGKILL)
    assert were_running == list(map(has_ended, pids)) == [True, True]
