"""What the program does on a terminal, and when it is killed."""

import contextlib
import json
import os
import pty
import subprocess
import time


def read_all(terminal):
    shown = b""
    with contextlib.suppress(OSError):  # Linux ends a terminal's output with an error.
        while chunk := os.read(terminal, 4096):
            shown += chunk
    return shown.decode()


@contextlib.contextmanager
def on_terminal(root, arguments, stdin=None, **variables):
    terminal, device = pty.openpty()
    command = [root / "build/shardcheck", *arguments]
    environment = {"TERM": "xterm"} | variables
    with subprocess.Popen(
        command, cwd=root, env=environment, stdin=stdin, stdout=device, stderr=device
    ) as process:
        os.close(device)
        yield process, terminal
    os.close(terminal)


def test_colour_is_only_for_a_terminal_without_no_color(root, shardcheck):
    arguments = ["run", "specs/starters/mlp.yaml"]
    with on_terminal(root, arguments) as (_, terminal):
        assert "\x1b[1;32mPASS\x1b[0m" in read_all(terminal)
    with on_terminal(root, arguments, NO_COLOR="1") as (_, terminal):
        assert "\x1b[1" not in read_all(terminal)
    assert "\x1b" not in shardcheck(*arguments)


def test_long_work_shows_a_bar_which_is_erased(root):
    # The spec comes through a pipe, so the work lasts until the bar has been seen.
    with on_terminal(root, ["run", "/dev/stdin"], stdin=subprocess.PIPE) as (process, terminal):
        assert os.read(terminal, 2) == b"\r["
        process.stdin.write(b"model: [y: ones(1)]")
        process.stdin.close()
        assert "\r\x1b[K\x1b[1;32mPASS" in read_all(terminal)


def test_a_kill_during_a_write_leaves_the_old_file_or_the_whole_new_one(root, tmp_path):
    report = tmp_path / "report.json"
    report.write_text('{"version": "old"}')
    command = [root / "build/shardcheck", "plan", "specs/llama3/70b.yaml", "-q", "--json", report]
    with subprocess.Popen(command, cwd=root) as process:
        while (
            process.poll() is None
            and len(os.listdir(tmp_path)) == 1
            and report.stat().st_size == 18
        ):
            time.sleep(0.0001)
        process.kill()
    assert json.loads(report.read_text())["version"] in ("old", 1)
