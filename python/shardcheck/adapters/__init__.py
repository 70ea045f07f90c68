"""Telling `shardcheck verify` how a training library works. See docs/adapters.md."""

from shardcheck.adapters.interface import Adapter, Axis, Master, Shard

__all__ = ["Adapter", "Axis", "Master", "Shard"]
