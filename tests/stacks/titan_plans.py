"""Recipes for `-m torchtitan.train --module titan_plans`: its debug models, on made-up text.

A recipe's name is its options, as in `--config llama_tp` or `--config llama_pp_2layers_norm`. The
last of them may name a bug to plant.
"""

import json
import random
from pathlib import Path

import torch.distributed as dist
from tokenizers import Tokenizer, models, pre_tokenizers
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.config.transform import ContextParallelTransform, apply_transforms
from torchtitan.distributed import utils
from torchtitan.models.common.attention import VarlenInnerAttention
from torchtitan.models.common.attention.cp_attention import UlyssesVarlenInnerAttention
from torchtitan.models.common.moe.token_dispatcher import AllToAllTokenDispatcher
from torchtitan_recipes.tests.models.deepseek_v3 import deepseek_v3_debugmodel
from torchtitan_recipes.tests.models.llama3 import llama3_debugmodel

SEQUENCE, TOKENS_A_STEP = 32, 256
DEGREES = {"tp": "tensor", "pp": "pipeline", "ep": "expert"}


def write_assets():
    """The check drops these files again. Each rank writes them, first under its own name."""
    words = ["<bos>", "<eos>", *(f"w{number}" for number in range(200))]
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(words[:2])
    draw = random.Random(0)
    texts = (" ".join(draw.choices(words[2:], k=draw.randint(5, 25))) for _ in range(400))
    for name, contents in {
        "tokenizer/tokenizer.json": tokenizer.to_str(),
        "tokenizer/tokenizer_config.json": json.dumps({"bos_token": "<bos>", "eos_token": "<eos>"}),
        "c4_test/data.json": "\n".join(json.dumps({"text": text}) for text in texts),
    }.items():
        path = Path("tests/assets", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        own = path.with_suffix(f".{random.SystemRandom().getrandbits(64)}")
        own.write_text(contents)
        own.replace(path)


def plant(bug):
    """Each is a slip that one plan's own code could make."""
    if bug == "counts":  # Tokens are counted over all ranks, though some of those share theirs.

        def count(tensor, *_):
            dist.all_reduce(tensor)
            return tensor

        utils.dist_sum_tensor = count
    if bug == "experts":  # The experts' gradient is multiplied by the number of their ranks.
        combine = AllToAllTokenDispatcher.combine

        def combine_wrongly(dispatcher, routed, *rest):
            if routed.requires_grad:
                routed.register_hook(lambda gradient: 2 * gradient)
            return combine(dispatcher, routed, *rest)

        AllToAllTokenDispatcher.combine = combine_wrongly
    if bug == "norm":  # Each stage clips by the norm of its own gradients.
        clip = utils.clip_grad_norm_
        utils.clip_grad_norm_ = lambda *args, **named: clip(*args, **named | {"pp_mesh": None})


def recipe(options):
    write_assets()
    plant(options[-1])
    degrees = {f"{DEGREES[one]}_parallel_degree": 2 for one in options if one in DEGREES}
    if "pp" in options:
        schedule = "Interleaved1F1B" if "interleaved" in options else "1F1B"
        degrees |= {"num_pp_microbatches": 2, "pipeline_parallel_schedule": schedule}
    if "hsdp" in options:
        degrees["data_parallel_replicate_degree"] = 2
    parallelism = ParallelismConfig(**degrees, enable_sequence_parallel="nosp" not in options)
    make = llama3_debugmodel if "llama" in options else deepseek_v3_debugmodel
    config = make(SEQUENCE, parallelism=parallelism)
    if "2layers" in options:
        del config.model.layers[2:]
    config.training.num_tokens_per_microbatch_per_dp_rank = 2 * SEQUENCE
    config.training.num_tokens_per_train_step = -1 if "joined" in options else TOKENS_A_STEP
    config.training.disable_cuda_graphs = True
    config.training.steps = 2
    config.debug.seed = 0
    if "cp" not in options:
        return config
    config.parallelism.context_parallel_degree = 2
    config.parallelism.context_parallel_load_balancer = None
    attention = {VarlenInnerAttention: UlyssesVarlenInnerAttention}
    return apply_transforms(config, [ContextParallelTransform(inner_attention_map=attention)])


def __getattr__(name):
    if not name.startswith(("llama", "deepseek")):
        raise AttributeError(name)
    return lambda: recipe(name.split("_"))
