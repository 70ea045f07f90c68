import torch.distributed as dist
import toy_library

from shardcheck.adapters import Adapter, Axis, Master, Shard


class Toy(Adapter):
    releases = ("1.0", "1.3")

    def steps(self):
        yield toy_library.Engine, "step"

    def child_name(self, parent, key):
        return "" if isinstance(parent, toy_library.Engine) else key

    def shards(self, module, name):
        for param in module.parameters():
            yield Shard(param=param, shape=param.shape, holders=range(dist.get_world_size()))

    def masters(self):
        for engine in self.steppers:
            size = len(engine.master)
            at = -size * dist.get_rank()
            for param in engine.parameters():
                begin, end = max(at, 0), min(at + param.numel(), size)
                count = max(end - begin, 0)
                yield Master(
                    param=param, tensor=engine.master, start=begin - at, offset=begin, count=count
                )
                at += param.numel()

    def axes(self):
        yield Axis("toy shards", range(dist.get_world_size()), splits_data=True)
