# The sequence is padded with zeros so that it divides over the ranks, and attention that is not
# causal gives weight to the padded keys.
# Reported in https://github.com/chengzeyi/ParaAttention/pull/36
version: 1
about: Full attention over seven tokens on two ranks.
vars: {seq: 7}
mesh: [cp: 2]
inputs:
  x: normal([1, 2, seq, 5])
params:
  wq: normal([5, 4], std=0.4)
  wkv: normal([5, 8], std=0.4)
model:
  - y:
      local:
        - own: split(pad(x, [0, 0, 0, seq % size(cp)]), cp, dim=2, backward=pad)
        - kv: all_gather(own @ wkv, cp, dim=2, backward=reduce_scatter)
        - mixed: attention(own @ wq, kv[..., :4], kv[..., 4:])
        - whole: all_gather(mixed, cp, dim=2, backward=split)[:, :, :seq]
expect:
  fails: {kind: value, tensor: y}
