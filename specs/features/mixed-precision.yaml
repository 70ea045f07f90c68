about: bfloat16 params, with float32 master weights, optimizer state and gradient reductions.
include: [_data-parallel.yaml]
dtype: bfloat16
sharding: {axis: dp, level: 1}
train:
  master_dtype: float32
  grad_dtype: float32
expect:
  # Three quarters of each param go out as a 4-byte gradient and come back as a 2-byte value.
  max_bytes_sent: depth * (hidden + 8 * hidden ** 2) * (4 + 2) * 3 / 4
