import importlib.util
import linecache
from functools import partial

import pytest

import shardcheck

pytest.importorskip("torch")

import call_bugs
import ddp
import fsdp2
import megatron
import pipeline
import ring
import tensor_parallel
import value_bugs

PIPELINE = {"reference": pipeline.reference, "rename": pipeline.name_in_whole_model}


@pytest.mark.parametrize(
    ("example", "options", "compared"),
    [
        (ddp, {}, {"loss", "1", "grad(0.weight)", "2.bias"}),
        (tensor_parallel, {}, {"act", "down", "grad_norm", "grad(norm.weight)", "embed.weight"}),
        (fsdp2, {}, {"blocks.1.1", "grad(blocks.0.0.weight)", "grad(head.bias)"}),
        (pipeline, PIPELINE, {"grad(0.0.weight)", "grad(2.0.bias)", "1.0.weight"}),
        (megatron, {"place": megatron.PLACE, "copy_weights": True}, {"gate_up", "down.weight"}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_right_program_passes_both_checks(example, options, compared):
    captured = shardcheck.capture(example.train, example.MESH)
    assert "Values are not real" in captured.text
    assert "agree in 0 calls" not in captured.text
    assert compared <= set(shardcheck.verify(example.train, example.MESH, **options).compared)


def test_a_batched_ring_passes_capture():
    # Four ranks each send three blocks.
    assert "agree in 12 calls" in shardcheck.capture(ring.pass_blocks, ring.MESH).text


def test_hugging_faces_llama_passes_unchanged():
    if not importlib.util.find_spec("transformers"):
        pytest.skip("transformers is not installed")

    def train(mesh):
        import llama  # It takes seconds, which only the ranks need to spend.

        llama.train(mesh)

    compared = shardcheck.verify(train, {"tp": 2}).compared
    assert {"loss", "lm_head", "grad(model.layers.0.self_attn.k_proj.weight)"} <= set(compared)


@pytest.mark.parametrize(
    ("bug", "kind", "ranks", "code"),
    [
        (call_bugs.both_peers_send_first, "hang", [0, 1], "dist.send(own"),
        (call_bugs.ring_exchange_not_grouped, "hang", [0, 1], "dist.isend(own"),
        (call_bugs.metric_reduced_on_rank_zero_only, "hang", [0], "all_reduce(accuracy)"),
        (call_bugs.empty_shard_skips_metric_sync, "hang", [3], "all_reduce(samples"),
        (call_bugs.groups_entered_in_opposite_order, "hang", [0, 1, 2, 3], "reduce(gradient"),
        (call_bugs.idle_expert_rank_skips_backward_exchange, "hang", [1], ".backward()"),
        (call_bugs.metric_type_differs_between_ranks, "mismatch", [2], "all_reduce(total)"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_capture_names_a_bug_with_its_line_and_passes_its_fix(cause, bug, kind, ranks, code):
    finding = cause(shardcheck.capture, bug, call_bugs.MESHES[bug])
    assert (finding.kind, finding.ranks) == (kind, ranks)
    assert code in linecache.getline(finding.file, finding.line)
    shardcheck.capture(partial(bug, fixed=True), call_bugs.MESHES[bug])


@pytest.mark.parametrize(
    ("bug", "tensor", "factor", "words"),
    [
        (
            value_bugs.sequence_parallel_norm_grad_not_summed,
            "grad(norm.bias)",
            None,
            "Summed over tp",
        ),
        (value_bugs.row_parallel_bias_added_on_every_rank, "down", None, "off by the same"),
        (value_bugs.row_parallel_output_grad_reduced_again, "grad(down.weight)", 2, "size of tp"),
        (value_bugs.replicated_params_counted_per_rank_in_norm, "grad_norm", None, "differs"),
        (value_bugs.gather_backward_sums_identical_grads, "grad(embed.weight)", 2, "size of cp"),
        (value_bugs.per_rank_mean_of_unequal_token_counts, "grad(weight)", None, "differs"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_verify_names_a_bug_and_passes_its_fix(cause, bug, tensor, factor, words):
    finding = cause(shardcheck.verify, bug, **value_bugs.OPTIONS[bug])
    assert (finding.tensor, finding.step) == (tensor, 0)
    assert finding.factor == pytest.approx(factor)
    assert words in finding.message
    shardcheck.verify(partial(bug, fixed=True), **value_bugs.OPTIONS[bug])
