# Some ranks issue the all-to-all of one group first and others the all-reduce of another, so each
# waits in a different group and the waits form a cycle.
# Reported in https://github.com/meta-pytorch/torchrec/pull/4149
about: An exchange among shards next to a sum over replicas.
mesh: [replica: 2, part: 2]
inputs:
  rows: normal([4, 6])
  stats: normal([2, 6])
model:
  - y:
      local:
        - early: all_reduce(stats, replica) if rank(replica) != rank(part) else stats
        - columns: all_to_all(rows, part, 1, 0)
        - total: early if rank(replica) != rank(part) else all_reduce(stats, replica)
        - result: columns + split(total, part, dim=1)
      out: {part: shard(1)}
      reference: rows + sum(stats, dim=0)
place:
  rows: {part: shard(0)}
  stats: {replica: shard(0)}
expect:
  fails: {kind: hang}
