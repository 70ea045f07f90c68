"""`verify_script` on scripts/: right ones pass, and wrong ones fail at their line."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import shardcheck

SCRIPTS = Path(__file__).parent / "scripts"


def check(case, world=2, **options):
    name, *words = case.split()
    return shardcheck.verify_script(SCRIPTS / f"{name}.py", world, words, **options)


def failure(case, **options):
    with pytest.raises(shardcheck.CheckFailed) as raised:
        check(case, **options)
    return raised.value.report


def marked_line(case, mark):
    lines = (SCRIPTS / f"{case.split()[0]}.py").read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if line.endswith(f"# {mark}"))


@pytest.mark.parametrize(
    ("case", "plan"),
    [
        ("data_parallel workers bfloat16 clips", "DDP over 2"),
        ("data_parallel numpy noise accumulates", "DDP over 2"),
        ("data_parallel accumulates zero", "DDP over 2"),
        ("data_parallel sync-batch-norm", "DDP over 2"),
        ("data_parallel slices by-hand masters", "data parallel by hand over 2"),
        ("data_parallel no-optimizer", "data parallel by hand over 2"),
        ("data_parallel fsdp1 clips", "FSDP1 over 2"),
        ("data_parallel fsdp1 orig", "FSDP1 over 2"),
        ("data_parallel fsdp2 clips", "FSDP2 over 2"),
        ("cut_by_hand", "tensors cut by hand over 2"),
        ("cut_by_hand own-seeds", "tensors cut by hand over 2"),
        ("cut_by_hand interleaved", "tensors cut by hand over 2"),
        ("stages", "stages or experts over 2"),
        ("stages own-seeds", "stages or experts over 2"),
        ("shared_layers dropout resumes", "tensor parallel over 2"),
        ("shared_layers sequence", "tensor parallel over 2"),
    ],
)
def test_a_right_script_passes_against_one_rank(case, plan):
    report = check(case)
    assert f"plan: {plan}\n" in report.text
    assert "with one rank in float64" in report.text
    assert any(name.startswith("grad(") for name in report.compared)
    assert report.warnings == ()


@pytest.mark.parametrize(
    ("case", "kind", "cause", "factor"),
    [
        ("data_parallel same-data", "data", "same-data", None),
        ("data_parallel bypass", "replica", "wrapper-bypassed", None),
        ("data_parallel never-syncs", "replica", "never-synchronised", None),
        ("data_parallel own-rate", "replica", "rates-differ", None),
        ("data_parallel by-hand forgets", "replica", "not-reduced", None),
        ("data_parallel sums divides-twice", "value", "gradient-scaled", 0.25),
        ("data_parallel averages-twice", "value", "gradient-scaled", 0.5),
        ("data_parallel bfloat16 slightly-off", "value", "gradient-scaled", 1 + 1e-6),
        ("data_parallel fsdp1 orig local-norm", "value", "changed-after-backward", None),
        ("data_parallel gathers", "value", "backward-differs", 0.5),
        ("cut_by_hand sliced backward-sums-twice", "value", "backward-differs", None),
        ("stages local-norm", "value", "changed-after-backward", None),
        ("shared_layers dropout own-masks", "replica", "dropout-masks-differ", None),
        ("shared_layers different-data", "data", "different-data", None),
    ],
)
def test_a_wrong_script_fails_at_the_line_to_change(case, kind, cause, factor):
    found = failure(case).findings[0]
    assert (found.kind, found.cause) == (kind, cause)
    assert found.factor == (factor and pytest.approx(factor, rel=1e-9))
    assert (Path(found.file).parent, found.line) == (SCRIPTS, marked_line(case, case.split()[-1]))


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("data_parallel not-finite", "not-finite"),
        ("data_parallel by-hand initial-weights", "initial-weights"),
        ("data_parallel no-optimizer sum-for-mean", "gradient-scaled"),
        ("cut_by_hand own-seeds no-backward-sum", "not-reduced"),
        ("cut_by_hand own-seeds bias-each", "backward-differs"),
        ("shared_layers resumes rank-0-loads", "initial-weights"),
    ],
)
def test_a_script_that_lacks_a_line_fails(case, cause):
    assert failure(case).findings[0].cause == cause


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("data_parallel batch-norm", "local-batch-norm"),
        ("data_parallel sums clips", "summed-loss"),
        ("data_parallel learns-nothing", "zero-gradients"),
        ("data_parallel same-mask", "same-dropout-mask"),
        ("shared_layers resumes loses-state", "state-not-restored"),
    ],
)
def test_a_usual_choice_is_a_warning(case, cause):
    report = check(case)
    assert [warning.cause for warning in report.warnings] == [cause]
    assert "with one rank in float64" in report.text


def test_a_mesh_names_the_axis_on_which_replicas_differ():
    assert failure("data_parallel bypass", world={"node": 1, "dp": 2}).findings[0].axis == "dp"


def test_a_usual_choice_hides_no_fault():
    report = failure("data_parallel batch-norm averages-twice")
    assert report.findings[0].factor == pytest.approx(0.5)


def test_strict_and_allow_move_causes_between_warnings_and_findings():
    assert failure("data_parallel same-mask", strict=True).findings[0].cause == "same-dropout-mask"
    report = check("data_parallel same-data", allow=["same-data"], strict=True)
    assert [warning.cause for warning in report.warnings] == ["same-data"]
    with pytest.raises(ValueError, match="did you mean `same-data`"):
        check("data_parallel", allow=["same-date"])


@pytest.mark.parametrize(
    "case",
    ["data_parallel fsdp2 clips needs-peers", "stages needs-peers", "data_parallel mixes"],
)
def test_with_no_fair_reference_the_gradient_is_held_against_its_own_loss(case):
    report = check(case)
    assert "there is no reference" in report.text
    assert "left out: whether the loss is one device's" in report.text


def test_its_own_loss_shows_a_gradient_that_a_call_drops():
    found = failure("data_parallel needs-peers gathers").findings[0]
    assert (found.cause, found.line) == (
        "backward-differs",
        marked_line("data_parallel", "gathers"),
    )


def test_its_own_loss_does_not_pass_a_gradient_of_another_size():
    with pytest.raises(shardcheck.Inconclusive, match="2 times that of the mean"):
        check("data_parallel needs-peers by-hand sum-for-mean")


def test_reference_args_give_the_script_other_arguments_on_one_rank():
    report = check("data_parallel needs-peers", reference_args=[], world=3, steps=2)
    assert "on the samples of 3 ranks joined" in " ".join(report.text.split())
    assert "steps: 2, and then the script was cut short" in report.text


def test_the_manual_has_every_cause_that_can_be_allowed():
    with pytest.raises(ValueError, match="the causes are") as raised:
        check("data_parallel", allow=["?"])
    known = set(str(raised.value).partition("the causes are ")[2].split(", "))
    page = (Path(__file__).parents[2] / "docs/verify.md").read_text().partition("## Causes")[2]
    cells = re.findall(r"^\| (`[^|]*) \|", page, re.MULTILINE)
    assert set(re.findall(r"`([\w-]+)`", " ".join(cells))) | {"hang", "mismatch"} == known


def test_the_command_writes_every_report_and_keeps_its_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(shardcheck.__file__).parents[1]))
    reports = ["--json=r.json", "--junit=r.xml", "--html=r.html", "--github", "--out=runs"]
    command = [sys.executable, "-m", "shardcheck", "verify", "--mesh=dp=2", *reports]
    script = [SCRIPTS / "data_parallel.py", "same-mask"]
    done = subprocess.run([*command, *script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "::warning file=" in done.stdout
    result = json.loads((tmp_path / "r.json").read_text())["results"][0]
    assert result["mesh"] == [["dp", 2]]
    assert [one["cause"] for one in result["warnings"]] == ["same-dropout-mask"]
    for name in ("r.xml", "r.html"):
        assert "same-dropout-mask" in (tmp_path / name).read_text()
    assert shardcheck.trace(tmp_path / "runs/written").status == "pass"

    (tmp_path / "runs/checkpoint.pt").write_text("mine")
    done = subprocess.run([*command, *script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert (tmp_path / "runs/checkpoint.pt").read_text() == "mine"
