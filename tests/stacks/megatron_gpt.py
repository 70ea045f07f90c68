"""A small GPT on Megatron-Core, with a flag for each option that the tests and sweeps vary."""

import argparse
import os

import torch
import torch.distributed as dist
from megatron.core import parallel_state, tensor_parallel
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.module import Float16Module
from megatron.core.transformer.transformer_block import TransformerBlockSubmodules

VOCABULARY, SEQUENCE, BATCH = 24, 6, 12

parser = argparse.ArgumentParser()
for flag in ("tp", "pp", "ep", "microbatch"):
    parser.add_argument(f"--{flag}", type=int, default=1)
for flag in ("vp", "etp", "experts", "first-layers", "query-groups"):
    parser.add_argument(f"--{flag}", type=int)
parser.add_argument("--layers", type=int, default=2)
parser.add_argument("--balance", default="aux_loss")
parser.add_argument("--dispatcher", default="alltoall")
parser.add_argument("--recompute", choices=["full", "selective"])
parser.add_argument("--optimizer", default="distributed", choices=["distributed", "plain"])
parser.add_argument("--overlap", choices=["reduce", "gather"])
parser.add_argument("--instances", type=int, default=1, help="of the distributed optimizer")
parser.add_argument("--bug", choices=["never-finalized", "norm-not-marked", "same-data"])
SWITCHES = ("sp", "bf16", "gated", "untied", "rope", "per-token-loss", "average", "deallocate")
for flag in (*SWITCHES, "shared-expert", "z-loss", "qk-norm"):
    parser.add_argument(f"--{flag}", action="store_true")
args = parser.parse_args()


class Norm(torch.nn.LayerNorm):
    """Without Apex or Transformer Engine, Megatron has no norm for sequence parallelism."""

    returns_residual = False

    def __init__(self, config, hidden_size, eps=1e-5, **_):
        super().__init__(hidden_size, eps=eps)
        for param in self.parameters():
            param.sequence_parallel = config.sequence_parallel and args.bug != "norm-not-marked"


def expert_options():
    return {
        "num_moe_experts": args.experts,
        "expert_model_parallel_size": args.ep,
        "expert_tensor_parallel_size": args.etp,
        "moe_router_topk": 2,
        "moe_token_dispatcher_type": args.dispatcher,
        "moe_router_load_balancing_type": args.balance,
        "moe_aux_loss_coeff": 0.1,
        "moe_z_loss_coeff": 0.1 if args.z_loss else None,
        "moe_shared_expert_intermediate_size": 12 if args.shared_expert else None,
        "add_bias_linear": False,
    }


def make_chunk(config, chunk):
    layer = get_gpt_layer_local_spec(num_experts=args.experts, qk_layernorm=args.qk_norm)
    layer.submodules.input_layernorm = layer.submodules.pre_mlp_layernorm = Norm
    if args.qk_norm:
        attention = layer.submodules.self_attention.submodules
        attention.q_layernorm = attention.k_layernorm = Norm
    stage = parallel_state.get_pipeline_model_parallel_rank()
    count = args.layers // args.pp // (args.vp or 1)
    if args.first_layers:
        rest = (args.layers - args.first_layers) // (args.pp - 1)
        count = rest if stage else args.first_layers
    model = GPTModel(
        config,
        TransformerBlockSubmodules(layer_specs=[layer] * count, layer_norm=Norm),
        vocab_size=VOCABULARY,
        max_sequence_length=SEQUENCE,
        pre_process=stage == chunk == 0,
        post_process=stage == args.pp - 1 and chunk == (args.vp or 1) - 1,
        share_embeddings_and_output_weights=not args.untied,
        position_embedding_type="rope" if args.rope else "learned_absolute",
        vp_stage=chunk if args.vp else None,
    ).cuda()
    for param in model.parameters():
        tensor_parallel.set_defaults_if_not_set_tensor_model_parallel_attributes(param)
    buffers = DistributedDataParallelConfig(
        use_distributed_optimizer=args.optimizer == "distributed",
        num_distributed_optimizer_instances=args.instances,
        overlap_grad_reduce=bool(args.overlap),
        overlap_param_gather=args.overlap == "gather",
        average_in_collective=args.average,
        grad_reduce_in_fp32=args.bf16,
        bucket_size=500,
    )
    return DistributedDataParallel(
        config, buffers, Float16Module(config, model) if args.bf16 else model
    )


def forward_step(batches, model):
    tokens = next(batches).cuda()
    positions = torch.arange(SEQUENCE, device="cuda").expand(len(tokens), -1)
    future = torch.ones(1, 1, SEQUENCE, SEQUENCE, dtype=torch.bool, device="cuda").triu(1)
    return model(tokens[:, :-1], positions, future, labels=tokens[:, 1:]), loss_of


def loss_of(losses):
    if args.per_token_loss:
        return losses.sum(), torch.tensor(losses.numel(), dtype=torch.int, device="cuda"), {}
    return losses.mean(), {}


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
parallel_state.initialize_model_parallel(
    args.tp,
    args.pp,
    args.vp,
    expert_model_parallel_size=args.ep,
    expert_tensor_parallel_size=args.etp,
    num_distributed_optimizer_instances=args.instances,
)
torch.manual_seed(0)
tensor_parallel.model_parallel_cuda_manual_seed(0)
dtype = torch.bfloat16 if args.bf16 else torch.float32
whole_layers = {"recompute_method": "uniform", "recompute_num_layers": 1}
config = TransformerConfig(
    num_layers=args.layers,
    hidden_size=12,
    num_attention_heads=6,
    num_query_groups=args.query_groups,
    ffn_hidden_size=24,
    hidden_dropout=0.0,
    attention_dropout=0.0,
    gated_linear_unit=args.gated,
    qk_layernorm=args.qk_norm,
    bf16=args.bf16,
    params_dtype=dtype,
    pipeline_dtype=dtype,
    tensor_model_parallel_size=args.tp,
    pipeline_model_parallel_size=args.pp,
    virtual_pipeline_model_parallel_size=args.vp,
    num_layers_in_first_pipeline_stage=args.first_layers,
    sequence_parallel=args.sp,
    deallocate_pipeline_outputs=args.deallocate,
    calculate_per_token_loss=args.per_token_loss,
    recompute_granularity=args.recompute,
    finalize_model_grads_func=None if args.bug == "never-finalized" else finalize_model_grads,
    **(whole_layers if args.recompute == "full" else {}),
    **(expert_options() if args.experts else {}),
)
chunks = [make_chunk(config, chunk) for chunk in range(args.vp or 1)]
if args.overlap:
    config.no_sync_func = [one.no_sync for one in chunks] if args.vp else chunks[0].no_sync
settings = OptimizerConfig(
    lr=0.01,
    clip_grad=0.5,
    bf16=args.bf16,
    params_dtype=dtype,
    use_distributed_optimizer=args.optimizer == "distributed",
    overlap_param_gather=args.overlap == "gather",
)
optimizer = get_megatron_optimizer(settings, chunks)

replicas = parallel_state.get_data_parallel_world_size()
replica = 0 if args.bug == "same-data" else parallel_state.get_data_parallel_rank()
data = torch.Generator().manual_seed(1)
for _ in range(2):
    tokens = torch.randint(VOCABULARY, (BATCH, SEQUENCE + 1), generator=data)
    microbatches = tokens.chunk(replicas)[replica].split(args.microbatch)
    for chunk in chunks:
        chunk.zero_grad_buffer()
    optimizer.zero_grad()
    get_forward_backward_func()(
        forward_step_func=forward_step,
        data_iterator=[iter(microbatches) for _ in chunks],
        model=chunks,
        num_microbatches=len(microbatches),
        seq_length=SEQUENCE,
        micro_batch_size=args.microbatch,
        forward_only=False,
    )
    optimizer.step()
for chunk in chunks if args.overlap == "gather" else []:
    chunk.disable_forward_pre_hook()
dist.barrier()
