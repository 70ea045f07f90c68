"""A tiny Llama from Transformers under DDP, which spends most of its time importing."""

import argparse
import os

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from transformers import LlamaConfig, LlamaForCausalLM

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=1e-3)
args = parser.parse_args()

device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
torch.manual_seed(0)
data = TensorDataset(torch.randint(64, (4 * dist.get_world_size(), 8)))
config = LlamaConfig(
    vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2
)
model = torch.nn.parallel.DistributedDataParallel(LlamaForCausalLM(config).to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=args.lr)
for (ids,) in DataLoader(data, batch_size=2, sampler=DistributedSampler(data)):
    model(ids.to(device), labels=ids.to(device)).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
