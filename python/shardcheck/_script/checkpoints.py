"""Noticing that a script loads a checkpoint, and whether that holds an optimizer's state."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner

from shardcheck._script.training import Training, Update, Watcher
from shardcheck._torch.gpu.patching import replace_name

# As a distributed checkpoint flattens it: "optimizer.state.layer.weight.exp_avg".
_STATE_KEY = re.compile(r"(^|\.)state\..+\.(exp_avg\w*|momentum_buffer|square_avg|sum)$")


class Checkpoints(Watcher):
    def __init__(self, training: Training, patches: ExitStack) -> None:
        self.has_loaded = False  # Since the last update.
        self._training = training
        load, plan = torch.load, DefaultLoadPlanner.set_up_planner
        fill = torch.nn.Module.load_state_dict

        @functools.wraps(load)
        def load_file(*args: Any, **kwargs: Any) -> Any:
            contents = load(*args, **kwargs)
            self._note_state(_holds_state(contents))
            return contents

        def plan_load(
            planner: Any, wanted: Any, metadata: Any = None, *args: Any, **keys: Any
        ) -> None:
            self.has_loaded = True
            training.log.clue("loads", **training.site())
            saved = metadata.state_dict_metadata if metadata else ()
            self._note_state(any(map(_STATE_KEY.search, saved)))
            plan(planner, wanted, metadata, *args, **keys)

        @functools.wraps(fill)
        def fill_model(*args: Any, **kwargs: Any) -> Any:
            if not self.has_loaded:
                training.log.clue("loads", **training.site())
            self.has_loaded = True
            return fill(*args, **kwargs)

        replace_name(patches, torch, "load", load_file)
        patches.enter_context(mock.patch.object(DefaultLoadPlanner, "set_up_planner", plan_load))
        patches.enter_context(mock.patch.object(torch.nn.Module, "load_state_dict", fill_model))

    def after_update(self, update: Update) -> None:
        self.has_loaded = False

    def _note_state(self, is_held: bool) -> None:
        if is_held:
            self._training.log.add("load", **self._training.site())


def _holds_state(contents: object, depth: int = 3) -> bool:
    if isinstance(contents, Mapping) and "param_groups" in contents:
        return bool(contents.get("state"))
    parts = contents.values() if isinstance(contents, Mapping) else contents
    is_nested = depth > 0 and isinstance(contents, Mapping | list | tuple)
    return is_nested and any(_holds_state(one, depth - 1) for one in parts)  # type: ignore[attr-defined]
