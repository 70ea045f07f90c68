"""A record replaces an earlier record, and nothing else."""

import json
import sys

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save

import shardcheck
from shardcheck.__main__ import main

pytest.importorskip("torch")

import torch
import torch.distributed as dist

HEADER = b'{"format": "shardcheck record", "version": 1, "rank": 0, "world": 1}\n'
TENSOR = b'{"event": "tensor", "name": "w", "key": "w"}\n'
CHECKPOINT = save({"w": np.ones(2)}, metadata={"format": "pt"})
MARKED = save({"w": np.ones(2)}, metadata={"format": "shardcheck record"})


def fill(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, contents in files.items():
        (folder / name).write_bytes(contents)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def train():
    torch.nn.Linear(2, 2)(torch.ones(2)).sum().backward()


def record_with(api, out, function):
    if api == "recording":
        with shardcheck.recording(out):
            function()
    else:
        getattr(shardcheck, api)(function, 2, out=out)


@pytest.mark.parametrize("api", ["capture", "verify", "recording"])
@pytest.mark.parametrize(
    ("files", "refused"),
    [
        ({"rank-0.jsonl": b'{"loss": 0.5}\n'}, "rank-0.jsonl"),
        ({"rank-7.jsonl": b"\xff not JSON"}, "rank-7.jsonl"),
        ({"rank-0.jsonl": b"\n" + HEADER}, "rank-0.jsonl"),
        ({"rank-0.jsonl": b'["format"]'}, "rank-0.jsonl"),
        ({"rank-0.safetensors": CHECKPOINT}, "rank-0.safetensors"),
        ({"rank-0.safetensors": b"\xff" * 20}, "rank-0.safetensors"),
        ({"rank-0.safetensors": CHECKPOINT, "rank-0.jsonl": HEADER}, "rank-0.safetensors"),
        ({"rank-0.safetensors": CHECKPOINT, "rank-0.jsonl": b""}, "rank-0.safetensors"),
    ],
)
def test_a_foreign_file_is_refused_before_any_work(tmp_path, api, files, refused):
    earlier = {"rank-1.jsonl": HEADER, "rank-1.safetensors": MARKED}
    fill(tmp_path / "reference", earlier)
    fill(tmp_path / "mesh" if api == "verify" else tmp_path, earlier | files)
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match=f"{refused} is not part of a record"):
        record_with(api, tmp_path, (tmp_path / "ran").touch)
    assert contents(tmp_path) == before


def test_a_record_is_replaced_and_other_names_are_left(tmp_path):
    others = ["rank-best.jsonl", "rank-01.jsonl", "rank-0.old.safetensors", "rank-0.json"]
    earlier = {
        "rank-0.jsonl": b"",
        "rank-2.jsonl": HEADER + TENSOR + b'{"event": "ca',
        "rank-2.safetensors": CHECKPOINT,
        "rank-3.safetensors": MARKED,
    }
    fill(tmp_path, earlier | dict.fromkeys(others, b"mine"))
    shardcheck.capture(lambda: dist.barrier(), 2, out=tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {*others, "rank-0.jsonl", "rank-1.jsonl"}
    assert {(tmp_path / name).read_bytes() for name in others} == {b"mine"}


def test_recording_marks_its_tensors_and_replaces_its_own_record(tmp_path):
    for _ in range(2):
        record_with("recording", tmp_path, train)
    with safe_open(tmp_path / "rank-0.safetensors", framework="numpy") as file:
        assert file.metadata() == {"format": "shardcheck record"}
    assert shardcheck.compare(tmp_path, tmp_path).status == "pass"
    assert len(list(tmp_path.iterdir())) == 2


def test_a_checkpoint_that_is_saved_while_recording_is_kept(tmp_path):
    with pytest.raises(FileExistsError, match="left alone"), shardcheck.recording(tmp_path):
        train()
        fill(tmp_path, {"rank-0.safetensors": CHECKPOINT})
    assert (tmp_path / "rank-0.safetensors").read_bytes() == CHECKPOINT
    # Events that named a tensor would make the next record take the checkpoint for its own.
    with pytest.raises(FileExistsError, match="left alone"):
        record_with("recording", tmp_path, train)


def test_a_second_recording_does_not_disturb_the_first(tmp_path):
    with shardcheck.recording(tmp_path):
        with pytest.raises(RuntimeError, match="recorded already"):
            record_with("recording", tmp_path, train)
        train()
    lines = (tmp_path / "rank-0.jsonl").read_text().splitlines()
    assert json.loads(lines[-1]) == {"event": "end"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--against out script.py", "would replace the capture"),
        ("--against link script.py", "would replace the capture"),
        ("--against links script.py", "rank-0.jsonl is an input"),
        ("--against out/rank-0.jsonl script.py", "rank-0.jsonl is an input"),
        ("out/rank-1.jsonl", "rank-1.jsonl is an input"),
        ("--out script.py script.py", "File exists"),
    ],
)
def test_the_command_never_writes_over_an_input(tmp_path, monkeypatch, capsys, arguments, words):
    fill(tmp_path, {"script.py": b"pass"})
    fill(tmp_path / "out", {"rank-0.jsonl": HEADER, "rank-1.jsonl": b""})
    (tmp_path / "link").symlink_to("out")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/rank-0.jsonl").symlink_to("../out/rank-0.jsonl")
    before = contents(tmp_path)
    monkeypatch.chdir(tmp_path)
    command = f"shardcheck capture --world 2 --out out {arguments}"
    monkeypatch.setattr(sys, "argv", command.split())
    assert main() == 2
    assert words in capsys.readouterr().err
    assert contents(tmp_path) == before
