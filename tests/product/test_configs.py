"""`init --from`, against the models that transformers builds from the same configs."""

import json

import pytest
import torch
import transformers

SIZES = {
    "vocab_size": 50_000,
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 3,
    "num_attention_heads": 32,
}
CONFIGS = {
    "llama": {"model_type": "llama"},
    "llama, tied, with biases": {
        "model_type": "llama",
        "num_key_value_heads": 4,
        "head_dim": 48,
        "tie_word_embeddings": True,
        "attention_bias": True,
        "mlp_bias": True,
        "hidden_act": "gelu_pytorch_tanh",
    },
    "mistral, which has no biases": {"model_type": "mistral", "head_dim": None, "mlp_bias": True},
    "qwen2": {"model_type": "qwen2", "num_key_value_heads": 2, "tie_word_embeddings": True},
    "qwen3": {"model_type": "qwen3", "num_key_value_heads": 8},
    "mixtral": {"model_type": "mixtral"},
    "qwen3_moe": {"model_type": "qwen3_moe", "head_dim": 128, "norm_topk_prob": True},
    "qwen3_moe, dense first": {
        "model_type": "qwen3_moe",
        "num_experts": 60,
        "mlp_only_layers": [0],
    },
    "deepseek_v3": {"model_type": "deepseek_v3", "first_k_dense_replace": 1},
    "deepseek_v3, with direct queries and biases": {
        "model_type": "deepseek_v3",
        "first_k_dense_replace": 0,
        "q_lora_rank": None,
        "n_shared_experts": 2,
        "attention_bias": True,
    },
}


@pytest.mark.parametrize("name", CONFIGS)
def test_a_spec_has_the_parameters_of_its_config_fits_and_runs_small(name, shardcheck, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SIZES | CONFIGS[name], indent=2))
    with torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(tmp_path)
        model = transformers.AutoModelForCausalLM.from_config(config)

    shardcheck("init", "--from", "config.json", "-o", "my model.yaml", cwd=tmp_path)
    report = json.loads(shardcheck("plan", "my model.yaml", "--json", "-", cwd=tmp_path))
    assert report["results"][0]["parameters"] == sum(p.numel() for p in model.parameters())
    assert report["results"][0]["estimate"]["fits"]
    shardcheck("run", "my model-small.yaml", cwd=tmp_path)


def test_neither_file_replaces_another(shardcheck, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SIZES | CONFIGS["qwen3"]))
    (tmp_path / "qwen3-small.yaml").write_text("mine")
    shardcheck("init", "--from", ".", cwd=tmp_path, status=2)
    assert (tmp_path / "qwen3-small.yaml").read_text() == "mine"
    assert not (tmp_path / "qwen3.yaml").exists()
