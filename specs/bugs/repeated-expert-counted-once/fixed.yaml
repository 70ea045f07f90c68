about: >
  Dropless experts, written by hand, with routing that is replayed from a rollout. A token may then
  name one expert twice, and sends it two rows. After https://github.com/verl-project/verl/pull/4986
vars: {tokens: 24, hidden: 4, experts: 4, counts_repeats: true}
mesh: [ep: 2]
inputs:
  x: normal([tokens, hidden])
  ids: randint([tokens, 2], 0, experts)
params:
  w: normal([experts, hidden, hidden], std=0.5)
model:
  - y:
      local:
        - rows: dispatch(x, ids, experts)
        - going: sum(reshape(bincount(ids, minlength=experts), [size(ep), -1]), 1)
        - routing_map: sum(one_hot(ids, experts), 1)
        - counts: sum(routing_map if counts_repeats else routing_map > 0, 0)
        - theirs: all_to_all(counts, ep, 0, 0)        # for each sender, and each of this rank's experts
        - coming: sum(reshape(theirs, [size(ep), -1]), 1)
        - got: all_to_all(rows, ep, 0, 0, send_sizes=going, recv_sizes=coming, at_most=size(ep) * len(rows))
        - expert: sum(cumsum(theirs, 0) <= arange(len(got))[:, none], 1) % len(w)
        - done: combine(tanh(grouped_linear(dispatch(got, expert, len(w)), w)))
        - home: all_to_all(done, ep, 0, 0, send_sizes=coming, recv_sizes=going, at_most=len(rows))
        - out: combine(home, like=rows)
      out: {ep: shard(0)}
  - loss: mean(y ** 2)
place:
  x: {ep: shard(0)}
  ids: {ep: shard(0)}
  w: {ep: shard(0)}
train: {}
