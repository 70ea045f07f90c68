"""Megatron-Core, DeepSpeed and torchtitan themselves, as `scripts/test-stacks` installs them."""

import importlib.util
import shlex
from pathlib import Path

import pytest

import shardcheck


@pytest.fixture(autouse=True)
def _beside_the_scripts(monkeypatch):
    monkeypatch.chdir(Path(__file__).parent)


def verify(library, world, words, on_one_rank):
    if not importlib.util.find_spec(library):
        pytest.skip(f"{library} is not installed")
    script, before = {
        "megatron": ("megatron_gpt.py", []),
        "deepspeed": ("deepspeed_mlp.py", []),
        "torchtitan": ("torchtitan.train", ["--module", "titan_plans", "--config"]),
    }[library]
    return shardcheck.verify_script(
        script,
        world,
        [*before, *shlex.split(words)],
        module=library == "torchtitan",
        reference_args=[*before, *shlex.split(on_one_rank)],
        steps=1 if library == "torchtitan" else 0,
        timeout=300,
    )


@pytest.mark.parametrize(
    ("library", "world", "words", "on_one_rank"),
    [
        ("megatron", 4, "--tp 2 --sp --gated --bf16 --overlap gather", "--gated --bf16"),
        ("megatron", 2, "--pp 2 --vp 2 --layers 4 --deallocate", "--layers 4"),
        ("megatron", 4, "--tp 2 --sp --ep 2 --experts 4", "--experts 4"),
        ("deepspeed", 3, "--stage 1 --type bf16 --accumulate-in fp32", ""),
        ("deepspeed", 2, "--stage 2 --ep 2", "--ep 1"),
        ("deepspeed", 3, "--stage 3 --offload all --type bf16", ""),
        ("deepspeed", 2, "--pp 2 --clip 0", "--pp 1 --clip 0"),
        ("torchtitan", 4, "llama_tp", "llama"),
        ("torchtitan", 4, "llama_pp", "llama"),
        ("torchtitan", 4, "llama_cp", "llama"),
        ("torchtitan", 2, "deepseek_ep", "deepseek"),
    ],
)
def test_a_right_plan_passes_against_one_rank(library, world, words, on_one_rank):
    report = verify(library, world, words, on_one_rank)
    assert f"on {library}" in report.text
    assert "with one rank in float64" in " ".join(report.text.split())


@pytest.mark.parametrize(
    ("library", "world", "words", "on_one_rank", "factor"),
    [
        ("megatron", 2, "--pp 2 --bug never-finalized", "", None),
        ("megatron", 2, "--tp 2 --sp --bug norm-not-marked", "", None),
        ("megatron", 2, "--bug same-data", "", None),
        ("deepspeed", 2, "--stage 3 --clip 0 --bug divides-twice", None, 2),
        ("deepspeed", 2, "--stage 1 --bug same-data", "", None),
        ("deepspeed", 2, "--pp 2", "--pp 1", None),  # Its own bug: it clips by the first stage.
        ("torchtitan", 4, "llama_tp_2layers_counts", "llama_2layers", 0.5),
        ("torchtitan", 2, "llama_pp_2layers_norm", "llama_2layers", None),
        ("torchtitan", 4, "llama_cp_2layers_counts", "llama_2layers", 0.5),
        ("torchtitan", 2, "deepseek_ep_2layers_experts", "deepseek_2layers", None),
    ],
)
def test_a_planted_bug_fails(library, world, words, on_one_rank, factor):
    with pytest.raises(shardcheck.CheckFailed) as failure:
        verify(library, world, words, words if on_one_rank is None else on_one_rank)
    finding = failure.value.report.findings[0]
    assert finding.kind in ("value", "replica", "data")
    assert factor is None or finding.factor == pytest.approx(factor)
