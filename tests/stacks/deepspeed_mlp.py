"""A small model on DeepSpeed, with a flag for each option that the tests and sweeps vary."""

import argparse
import json
import os

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.moe.layer import MoE
from deepspeed.moe.utils import split_params_into_different_moe_groups_for_optimizer
from deepspeed.pipe import LayerSpec, PipelineModule, TiedLayerSpec
from deepspeed.utils import safe_get_full_fp32_param, safe_set_full_fp32_param
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

WIDTH, BATCH, MICROBATCH, STEPS = 7, 12, 2, 2

parser = argparse.ArgumentParser()
parser.add_argument("--stage", type=int, default=0)
parser.add_argument("--type", choices=["bf16", "fp16"])
parser.add_argument("--accumulate-in", choices=["fp32", "bf16"])
parser.add_argument("--optimizer", default="AdamW", help="as the config names it")
parser.add_argument("--zero", default="", help="KEY:VALUE for zero_optimization, joined by +")
parser.add_argument("--top", default="", help="the same for the top of the config")
parser.add_argument("--offload", choices=["optimizer", "all"])
parser.add_argument("--ep", type=int, help="has experts, over this many ranks")
parser.add_argument("--pp", type=int, help="runs the pipeline engine, with this many stages")
parser.add_argument("--tied", action="store_true")
parser.add_argument("--shrinks", action="store_true", help="edits a master weight at each step")
parser.add_argument("--samples", action="store_true", help="runs the model after each step")
parser.add_argument("--clip", type=float, default=0.05)
parser.add_argument("--bug", choices=["divides-twice", "same-data"])
args = parser.parse_args()


class Block(nn.Linear):
    def __init__(self):
        super().__init__(WIDTH, WIDTH)

    def forward(self, x):
        return x + super().forward(x).tanh()


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        # With this capacity no token is dropped.
        self.moe = MoE(WIDTH, Block(), 6, args.ep, capacity_factor=6, min_capacity=0, use_rts=False)

    def forward(self, x):
        return x + self.moe(x)[0]


def loss_of(output, target):
    return (output.float() - target).square().mean()


def make_model():
    middle = Experts if args.ep else Block
    if not args.pp:
        first = Block()
        return nn.Sequential(first, middle(), Block(), first if args.tied else Block())
    end = TiedLayerSpec("end", Block, tied_weight_attr=["weight", "bias"])
    end = end if args.tied else LayerSpec(Block)
    layers = [end, LayerSpec(middle), LayerSpec(Block), end]
    return PipelineModule(layers, args.pp, loss_fn=loss_of, partition_method="uniform")


def settings_in(words):
    pairs = (pair.split(":") for pair in words.split("+") if pair)
    return {key: json.loads(value) for key, value in pairs}


def make_config():
    zero = {"stage": args.stage, "stage3_param_persistence_threshold": 10} | settings_in(args.zero)
    if args.offload:
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": True}
    if args.offload == "all":
        zero["offload_param"] = {"device": "cpu", "pin_memory": True}
    config = {
        "train_batch_size": BATCH,
        "train_micro_batch_size_per_gpu": MICROBATCH,
        "gradient_clipping": args.clip,
        "optimizer": {"type": args.optimizer, "params": {"lr": 0.01, "weight_decay": 0.1}},
        "zero_optimization": zero,
        "zero_allow_untested_optimizer": True,
        "data_types": {"grad_accum_dtype": args.accumulate_in},
    }
    if args.type:
        config[args.type] = {"enabled": True} | ({"loss_scale": 8} if args.type == "fp16" else {})
    return config | settings_in(args.top)


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
deepspeed.init_distributed("nccl")
torch.manual_seed(0)
model = make_model()
params = list(model.parameters())
if args.ep:
    params = split_params_into_different_moe_groups_for_optimizer({"params": params, "name": "all"})
engine, *_ = deepspeed.initialize(model=model, model_parameters=params, config=make_config())

dtype = {"bf16": torch.bfloat16, "fp16": torch.float16, None: torch.float32}[args.type]
inputs, targets = torch.randn(2, STEPS * BATCH, WIDTH, generator=torch.Generator().manual_seed(1))
samples = TensorDataset(inputs.to(dtype), targets)
replica = 0 if args.bug == "same-data" else dist.get_rank(engine.data_parallel_group)
sampler = DistributedSampler(samples, engine.dp_world_size, replica, shuffle=False)
batches = iter(DataLoader(samples, MICROBATCH, sampler=sampler))
for _ in range(STEPS if args.pp else 0):
    engine.train_batch(batches)
for batch, wanted in [] if args.pp else batches:
    if args.shrinks and engine.is_gradient_accumulation_boundary():
        weight = model[1].weight
        safe_set_full_fp32_param(weight, 0.9 * safe_get_full_fp32_param(weight))
    loss = loss_of(engine(batch.cuda()), wanted.cuda())
    if args.bug == "divides-twice":
        loss = loss / engine.gradient_accumulation_steps()  # divides-twice
    engine.backward(loss)
    engine.step()
    if args.samples:
        with torch.no_grad():
            engine(torch.ones(1, WIDTH, device="cuda", dtype=dtype))
dist.barrier()
