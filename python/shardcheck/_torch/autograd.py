"""Seeing gradients come and go: backward passes, `autograd.grad`, and clearing."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_leaves

from shardcheck._record.adapter import Listener
from shardcheck._torch.gpu.patching import replace_name


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def watch_gradients(listener: Listener, patches: ExitStack) -> None:
    # Both `backward` and `grad` end here, however the user has imported them.
    run_engine = torch.autograd._engine_run_backward  # type: ignore[attr-defined]
    set_attribute = torch.Tensor.__setattr__

    def run(outputs: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
        if not listener.records_values:
            return run_engine(outputs, *args, **kwargs)
        listener.before_backward(_params_beneath(outputs))
        gradients = run_engine(outputs, *args, **kwargs)
        if kwargs.get("accumulate_grad") is False:
            listener.on_returned_gradients(args[3], gradients)
        return gradients

    def set_after_telling(tensor: torch.Tensor, name: str, value: object) -> None:
        # Megatron clears `grad` once it has added it to `main_grad`.
        if name == "grad" and value is None and not hasattr(tensor, "main_grad"):
            listener.before_clearing(lambda param: param is tensor and param.grad is not None)
        set_attribute(tensor, name, value)

    if listener.records_values:
        replace_name(patches, torch.autograd, "_engine_run_backward", run)
        patches.enter_context(mock.patch.object(torch.Tensor, "__setattr__", set_after_telling))


def tell_of_zeroing(listener: Listener, func: Any, args: Sequence[Any]) -> None:
    """Call it before each op, which may be about to fill gradients with zeros."""
    name = getattr(func, "_opname", "")
    fills_with_zero = name == "fill_" and not isinstance(args[1], torch.Tensor) and args[1] == 0
    if (name in ("zero_", "_foreach_zero_") or fills_with_zero) and not is_in_backward():
        zeroed = tree_leaves(args[0])
        listener.before_clearing(lambda param: any(_holds_gradient(one, param) for one in zeroed))


def _holds_gradient(tensor: torch.Tensor, param: torch.Tensor) -> bool:
    """The gradient may be a view of a flat buffer, which is zeroed at once."""
    gradient = getattr(param, "main_grad", None) if param.grad is None else param.grad
    if isinstance(gradient, DTensor):
        gradient = gradient._local_tensor
    if gradient is None or not all(map(_is_dense, (tensor, gradient))):
        return tensor is gradient
    offset = gradient.data_ptr() - tensor.data_ptr()
    return bool(0 <= offset <= tensor.nbytes - gradient.nbytes)


def _is_dense(tensor: torch.Tensor) -> bool:
    return type(tensor) is torch.Tensor and tensor.layout == torch.strided


def _params_beneath(outputs: Sequence[Any]) -> list[torch.Tensor]:
    """The params from which the outputs, tensors or edges of the graph, were computed."""
    nodes = [one.grad_fn if isinstance(one, torch.Tensor) else one.node for one in outputs]
    seen = set()
    params: list[torch.Tensor] = []
    while nodes:
        node = nodes.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        nodes += [following for following, _ in node.next_functions]
        leaf = getattr(node, "variable", None)
        # FSDP1's flat param stands for params of the model.
        if isinstance(leaf, torch.nn.Parameter) and not hasattr(leaf, "_is_flat_param"):
            params.append(leaf)
    return params
