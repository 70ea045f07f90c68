"""Which adapters there are."""

from __future__ import annotations

import importlib.metadata

_BUILT_IN = {
    "deepspeed": "shardcheck.adapters.deepspeed:DeepSpeed",
    "megatron.core": "shardcheck.adapters.megatron:Megatron",
    "torchtitan.trainer": "shardcheck.adapters.torchtitan:TorchTitan",
}


def known_adapters() -> dict[str, str]:
    """By the module whose import each waits for. An installed one takes the place of ours."""
    installed = importlib.metadata.entry_points(group="shardcheck.adapters")
    return _BUILT_IN | {one.name: one.value for one in installed}
