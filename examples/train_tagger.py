"""A torchrun script for GPUs, with a common bug: every rank takes the mean over its own tokens.

Sentences differ in length, so a token on a rank with short ones weighs more. `--fixed` mends it.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, DistributedSampler

PAD = 0


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--fixed", action="store_true")
    fixed = parser.parse_args().fixed

    dist.init_process_group("nccl")
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.manual_seed(0)
    sentences = [torch.randint(1, 50, (int(n),)) for n in torch.randint(3, 20, (48,))]
    loader: DataLoader[torch.Tensor] = DataLoader(
        sentences,  # type: ignore[arg-type]
        batch_size=4,
        sampler=DistributedSampler(sentences),  # type: ignore[arg-type]
        collate_fn=lambda batch: pad_sequence(batch, batch_first=True),
    )
    layers = nn.Sequential(nn.Embedding(50, 32), nn.GELU(), nn.Linear(32, 50))
    model = nn.parallel.DistributedDataParallel(layers.cuda())
    optimizer = torch.optim.AdamW(model.parameters())

    for words in loader:
        words = words.cuda()
        with torch.autocast("cuda", dtype=torch.bfloat16):
            logits, targets = model(words[:, :-1]).transpose(1, 2), words[:, 1:]
            if fixed:
                tokens = (targets != PAD).sum()
                dist.all_reduce(tokens)
                total = cross_entropy(logits, targets, ignore_index=PAD, reduction="sum")
                loss = total * dist.get_world_size() / tokens
            else:
                loss = cross_entropy(logits, targets, ignore_index=PAD)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
