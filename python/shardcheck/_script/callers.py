"""Who has called the function of PyTorch that a mode is handling."""

from __future__ import annotations

from types import FrameType

from shardcheck._record.sites import frames, is_users_file

# Our modes, and the thin Python layers over PyTorch's own functions.
_BETWEEN = (
    *("shardcheck.", "torch._tensor", "torch.overrides", "torch.functional", "torch.utils._device"),
    *("torch.nn.functional", "torch.nn.utils.rnn"),
)


def is_called_by_user() -> bool:
    return is_users_file(caller().f_code.co_filename)


def caller() -> FrameType:
    return _caller_past(_BETWEEN)


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def caller_outside_torch() -> FrameType:
    return _caller_past(("shardcheck.", "torch."))


def _caller_past(modules: tuple[str, ...]) -> FrameType:
    return next(
        frame for frame in frames() if not frame.f_back or not module_of(frame).startswith(modules)
    )
