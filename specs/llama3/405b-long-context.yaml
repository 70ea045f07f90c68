about: Llama 3 405B on 16,384 ranks, in the long-context layout of the paper's table 4.
include: [405b.yaml]
vars: {batch: 128, seq: 131072}
mesh: [dp: 8, pp: 16, cp: 16, tp: 8]
sharding: {axis: [dp, cp]}

expect:
  # A rank has at most 8 layers and 72 params. It runs 16 microbatches.
  counts:
    send: {max: 256}                # each chunk and microbatch, both ways
    recv: {max: 256}
    reduce_scatter(tp): {max: 512}  # 4 for each layer and microbatch
    all_gather(tp): {max: 768}      # as many, and half again if norm outputs are gathered twice
    reduce_scatter(cp): {max: 256}  # the gradients of k and v
    all_gather(cp): {max: 512}      # k and v; twice if gathered again, not kept
    all_gather(dp+cp): {max: 72}    # each param once a step
    all_to_all: 0
