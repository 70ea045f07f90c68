about: Every constant and shape function, and basic indexing.
mesh: [a: 2, b: 3]
inputs:
  x: batch(normal([10, 6, 4]), 4)
params:
  w: normal([4, 6, 4])
model:
  - u: x * w
  - constants: zeros([4]) + ones([6, 1]) + full([4], 0.5) + arange(4) + arange(1, 2, 0.25) + tensor([[1.5, 2, 3, 4]])
  - likes: zeros_like(u) + ones_like(u) * constants
  - merged: reshape(u, [-1, 8])
  - flat: flatten(u, 1)
  - spread: unflatten(u, 1, [3, -1])
  - turned: permute(transpose(u, 0, 1), [2, 0, 1]).T
  - ones_dims: squeeze(unsqueeze(unsqueeze(u, 1), -1), 1)
  - wide: expand(u[:, :1], [2, -1, 5, 4])
  - joined: cat([u, 2 * u[:, 1:3]], 1)
  - stacked: stack([u, likes], dim=-1)
  - cut: narrow(u, 1, -4, 3)
  - halves: chunk(u, 2, dim=1)
  - thirds: chunk(u, 3, -1)[1]
  - picked: u[1, ::2, None, ..., -1]
  - repeated: repeat_interleave(u, 2, dim=1)
  - padded: pad(u, [1, 2, -1, 1], value=0.5)
  - mirrored: pad(u, [2, 1], mode="reflect") + pad(u, [2, 1], mode="replicate") * pad(u, [2, 1], mode="circular")
  - lower: tril(u, -1)
  - loss: >
      mean(sin(merged)) + mean(flat ** 2) + mean(spread ** 3) + mean(cos(turned)) + mean(ones_dims ** 2)
      + mean(wide ** 2) + mean(joined ** 2) + mean(stacked ** 2) + mean(cut ** 2)
      + mean(halves[0] * halves[1]) + mean(thirds ** 2) + mean(picked ** 2) + mean(repeated ** 3)
      + mean(padded ** 2) + mean(mirrored ** 2) + mean(lower ** 2)
place:
  x: [a, b, null]
  w: {b: shard(2)}
train:
  optimizer: sgd(lr=0.1, momentum=0.9, nesterov=true)
  steps: 4
