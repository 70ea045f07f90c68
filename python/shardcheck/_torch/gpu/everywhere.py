"""Keeping a mode on where PyTorch would leave it off: in `backward`, hooks and new threads."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

from shardcheck._torch.gpu.patching import replace, wrap

Mode = TorchFunctionMode | TorchDispatchMode

_modes: list[Mode] = []  # The innermost is first.


def run_everywhere(make_mode: Callable[[], Mode], patches: contextlib.ExitStack) -> None:
    """Until `patches` closes, run all code under a mode, which sees calls before earlier ones do.

    All threads share the one mode. It needs the virtual GPU to be installed.
    """
    mode = make_mode()
    patches.enter_context(mode)
    _modes.append(mode)
    patches.callback(_modes.remove, mode)


def install(patches: contextlib.ExitStack) -> None:
    wrap(patches, torch.autograd, "_engine_run_backward", with_function_modes)
    engine = torch.autograd.Variable._execution_engine
    replace(patches, torch.autograd.Variable, _execution_engine=_Engine(engine))
    wrap(patches, threading.Thread, "_bootstrap_inner", _run_thread)
    wrap(patches, torch._C._autograd, "_push_saved_tensors_default_hooks", _push_hooks)


class _Engine:
    """Megatron calls autograd's engine itself, past the function in which all others meet."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        if sys._getframe(1).f_globals.get("__name__") == "torch.autograd.graph":
            return self._engine.run_backward(*args, **kwargs)
        names = ("tensors", "grad_tensors", "keep_graph", "create_graph", "inputs")
        args += tuple(kwargs.pop(name) for name in names[len(args) :] if name in kwargs)
        return torch.autograd._engine_run_backward(*args, **kwargs)  # type: ignore[attr-defined]


def with_function_modes(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A function mode is off inside the call that it handles, which may run the user's code."""
    with _function_modes():
        return function(*args, **kwargs)


@contextlib.contextmanager
def _function_modes() -> Iterator[None]:
    active = _get_current_function_mode_stack()
    with contextlib.ExitStack() as entered:
        for mode in _modes:
            if isinstance(mode, TorchFunctionMode) and mode not in active:
                entered.enter_context(mode)
        yield


def _push_hooks(push: Callable[..., None], *hooks: Callable[..., Any]) -> None:
    """Recomputation and offloading see each saved tensor from inside the call that saves it."""
    push(*(functools.partial(with_function_modes, hook) for hook in hooks))


def _run_thread(run: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
    # Entering a dispatch mode also saves and restores flags of the whole process, which threads
    # that end in any order would leave wrong.
    with contextlib.ExitStack() as pushed:
        for mode in _modes:
            if isinstance(mode, TorchDispatchMode):
                _push_mode(mode)
                pushed.callback(_pop_mode)
        with_function_modes(run, thread)
