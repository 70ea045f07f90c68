"""A team's own library and adapter, and sweeps and kept runs of a script on it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import shardcheck

SCRIPTS = Path(__file__).parent / "scripts"


@pytest.fixture(autouse=True)
def installed(project, tmp_path, monkeypatch):
    """The library and its adapter, as pip would leave them."""
    packages = tmp_path / "site-packages"
    (packages / "toy-1.2.dist-info").mkdir(parents=True)
    (packages / "toy-1.2.dist-info/METADATA").write_text("Name: toy\nVersion: 1.2\n")
    (packages / "toy-1.2.dist-info/entry_points.txt").write_text(
        "[shardcheck.adapters]\ntoy_library = toy_adapter:Toy\n"
    )
    for name in ("toy_library.py", "toy_adapter.py"):
        shutil.copy(SCRIPTS / name, packages)
    shutil.copy(SCRIPTS / "on_toy_library.py", "train.py")
    monkeypatch.syspath_prepend(packages)
    monkeypatch.setenv("PYTHONPATH", f"{packages}:{Path(shardcheck.__file__).parents[1]}")
    return packages


def check(words="", world=2, **options):
    return shardcheck.verify_script("train.py", world, words.split(), **options)


def line_of(file, mark):
    lines = (SCRIPTS / file).read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if line.endswith(f"# {mark}"))


def test_gradients_are_found_in_flat_master_weights():
    report = check()
    assert "plan: toy shards over 2, on toy_library 1.2.0" in report.text
    assert {"grad(0.weight)", "grad(2.bias)", "master(2.weight)"} <= set(report.compared)


def test_a_factor_that_adam_hides_is_found(cause):
    assert cause(check, "--sums").factor == pytest.approx(2)


def test_a_finding_cites_the_users_line_and_then_the_librarys(cause, installed):
    finding = cause(check, "--last-rests")
    assert (finding.file, finding.line) == ("train.py", line_of("on_toy_library.py", "step"))
    call = line_of("toy_library.py", "library's call")
    assert f"{installed}/toy_library.py:{call}" in finding.message


def test_a_release_that_the_adapter_does_not_know_never_passes(monkeypatch):
    monkeypatch.setenv("TOY_RELEASE", "1.10.0")
    with pytest.raises(shardcheck.Inconclusive, match=r"not understand\s+toy_library\s+1.10.0"):
        check()


def test_an_adapter_that_fails_is_no_fault_of_the_script(installed):
    adapter = installed / "toy_adapter.py"
    adapter.write_text(adapter.read_text().replace("engine.master", "engine.renamed"))
    with pytest.raises(shardcheck.Inconclusive, match="renamed"):
        check()


def test_a_sweep_has_a_result_for_each_combination_and_names_the_fewest_options():
    options = ["--world=2", "--vary", "--pieces=1,2,3", "--vary", "--sums", "--json=r.json"]
    command = [sys.executable, "-m", "shardcheck", "verify", *options, "--junit=r.xml", "train.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    results = json.loads(Path("r.json").read_text())["results"]
    assert [(one["set"], one["status"], "refused" in one) for one in results] == [
        ({"--pieces": pieces, "--sums": sums}, status, pieces == 3)
        for pieces in (1, 2, 3)
        for sums, own in ((None, "pass"), (True, "fail"))
        for status in ["inconclusive" if pieces == 3 else own]
    ]
    assert "as it ran for an earlier combination" in " ".join(results[2]["notes"])
    assert "3         true    refused: ValueError: the batch does not divide" in done.stdout
    assert done.stdout.endswith(
        "no combination passes with --sums\n2 passed, 2 failed, 2 refused\n"
    )
    assert Path("r.xml").read_text().count("<skipped") == 2


def test_refusals_leave_a_sweep_passing_unless_nothing_else_is_left():
    assert "1 passed, 1 refused" in check("--pieces 2", [2, 4], steps=1).text
    with pytest.raises(shardcheck.Inconclusive, match="2 refused"):
        check(vary={"pieces": [3, 5]})


def test_a_kept_run_shows_what_is_wrong_on_one_rank_too(cause):
    check(out="kept")
    assert "with the kept run" in check("--pieces 2", 1, against="kept").text
    scaled = cause(check, "--scale 3", against="kept")
    assert (scaled.cause, scaled.factor) == ("differs-from-kept", pytest.approx(3))
    assert scaled.line == line_of("on_toy_library.py", "backward")
    assert (
        "is 0.02, and the kept run's is 0.01" in cause(check, "--rate 0.02", against="kept").message
    )


@pytest.mark.parametrize(
    ("index", "words"),
    [
        (None, "holds no runs"),
        ("{", "is damaged"),
        ('{"version": 2}', "has version 2, and this release reads 1"),
        ('{"version": 1, "widened": []}', "did not get as far"),
    ],
)
def test_a_folder_that_holds_no_kept_run_is_refused_at_once(index, words):
    Path("kept").mkdir()
    if index:
        Path("kept/shardcheck-runs.json").write_text(index)
    with pytest.raises((ValueError, FileNotFoundError), match=words):
        check(against="kept")
