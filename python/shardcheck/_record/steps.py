"""Following a training loop through its steps, whichever framework runs it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar

from shardcheck._core.placement import Placement, check_placement
from shardcheck._record.adapter import Adapter, Module, Tensor
from shardcheck._record.gradients import Gradients, Omission
from shardcheck._record.model import ModelIndex
from shardcheck._record.options import RecordOptions
from shardcheck._record.tensors import StepTensors
from shardcheck._record.weights import InitialWeights
from shardcheck._record.writer import RankWriter


class _EnoughSteps(BaseException):
    """Ends a script under capture. It is no Exception, so that the script does not catch it."""


class StepTracker:
    """Decides where steps begin and end, and when each tensor is recorded.

    A step begins with the first forward pass after an optimizer's step, or after the start. So in

        model(a).backward(); model(b).backward(); optimizer.step(); copy_back(); model(c)

    step 0 has both passes and the update, and ends as `model(c)` begins. Only then are the updated
    params recorded, since the loop may change them after the optimizer has.
    """

    active: ClassVar[StepTracker | None] = None

    def __init__(self, writer: RankWriter, adapter: Adapter, options: RecordOptions) -> None:
        self.writer = writer
        self._adapter = adapter
        self._options = options
        self._models = ModelIndex(options.naming)
        self._tensors = StepTensors(writer, adapter, options.naming)
        self._gradients = Gradients(adapter, self._models, self._tensors)
        source = options.weights_from
        self._weights = InitialWeights(source, writer.mesh, writer.rank) if source else None
        self._step = -1
        self._is_between_steps = True
        self._is_finished = False
        self._forward_depth = 0
        self._first_optimizer: object = None  # Its steps are the ones that `options.steps` counts.
        self._optimizer_steps = 0

    @property
    def precision(self) -> str:
        """The coarsest floating type that the code has computed in."""
        return self._tensors.precision

    @property
    def omissions(self) -> list[Omission]:
        return self._gradients.omissions

    @classmethod
    def require_idle(cls) -> None:
        if cls.active:
            raise RuntimeError("this process is being recorded already")

    @contextlib.contextmanager
    def running(self, patches: contextlib.ExitStack) -> Iterator[None]:
        """Record the block. If it raises, the record is left cut short."""
        self.require_idle()
        StepTracker.active = self
        try:
            self._adapter.install_hooks(self, patches)
            with contextlib.suppress(_EnoughSteps):
                yield
            self._finish()
        finally:
            StepTracker.active = None
            self.writer.close(is_complete=False)

    def before_forward(self, module: Module) -> None:
        self._forward_depth += 1
        if self._forward_depth > 1 or self._is_finished:
            return
        if module in self._models:
            self._begin_step()
        elif params := self._adapter.named_params(module):  # A loss module is no model.
            self._begin_step()
            if not self._is_finished:
                self._add_model(module, params)

    def after_forward(self, module: Module, output: object) -> None:
        self._forward_depth = max(self._forward_depth - 1, 0)
        name = self._models.name_of(module)
        if name is None or not self._records_values:
            return
        self._tensors.module_sites[name] = self._adapter.user_site()
        if isinstance(output, Mapping):
            output = list(output.values())
        parts = output if isinstance(output, tuple | list) else [output]
        tensor = next(filter(self._adapter.is_tensor, parts), None)
        # A whole model's output has no name that a pipeline's stages could agree on.
        if name and tensor is not None:
            self._tensors.add(name, tensor, {"optional": True}, default="unknown")

    def before_update(self, optimizer: object, tensors: Iterable[Tensor]) -> None:
        if self._first_optimizer is None:
            self._first_optimizer = optimizer
        if self._records_values:
            self._gradients.before_update(optimizer, tensors)

    def after_update(self, optimizer: object) -> None:
        if self._records_values:
            self._gradients.after_update(optimizer)
        self._is_between_steps = True
        if optimizer is self._first_optimizer:
            self._optimizer_steps += 1
        if self._optimizer_steps == self._options.steps:
            # All ranks stop here, and not at their next forward pass, which some reach by a call.
            self.writer.records_calls = False
            if self._options.ends_script:
                raise _EnoughSteps

    def before_transfer(self) -> None:
        # A later stage of a pipeline begins its step by receiving. But the transfer may also be
        # bringing updated params, so where those are recorded the step must not end yet.
        if not self._options.values:
            self._begin_step()

    def on_narrowing_cast(self, dtype: str) -> None:
        self._tensors.lower_precision(dtype)

    def observe(self, name: str, tensor: Tensor, place: Placement) -> None:
        check_placement(place, self.writer.mesh, f"`{name}`")
        if not self._adapter.is_tensor(tensor):
            raise TypeError(f"`{name}` is a {type(tensor).__name__}, and no tensor")
        if self._records_values:
            self._tensors.add(name, tensor, self._adapter.user_site(), place=place)
            self._gradients.note_observed(tensor)

    @property
    def _records_values(self) -> bool:
        return self._options.values and not self._is_finished

    def _add_model(self, model: Module, params: Mapping[str, Tensor]) -> None:
        added = self._models.add(model, self._adapter.named_modules(model), params)
        if not self._options.values:
            return
        if any(map(self._adapter.is_lazy, params.values())):
            raise ValueError("a lazy module has no params to record before its first call")
        for name, param in added.items():
            if self._weights and not self._options.naming.skips(name):
                self._copy_weight(self._weights, name, param)
            self._tensors.add(name, param, {"variant": "initial"} if self._step else {})

    def _copy_weight(self, weights: InitialWeights, name: str, param: Tensor) -> None:
        if piece := self._tensors.placed_piece(name, param):
            self._gradients.note_replaced(param, piece)
            self._adapter.overwrite(param, weights.values_for(name, piece))

    def _begin_step(self) -> None:
        if not self._is_between_steps or self._is_finished:
            return
        if not self.writer.records_calls:
            self._finish()
            return
        if self._step >= 0:
            self._end_step()
        self._step += 1
        self._is_between_steps = False
        self.writer.step(self._step)

    def _end_step(self) -> None:
        if not self._options.values:
            return
        if self._first_optimizer is None:
            self._gradients.record_without_optimizer()
        self._gradients.end_step()
        for name, param in self._models.params.items():
            self._tensors.add(name, param, {"updated": True})
        self._tensors.flush()

    def _finish(self) -> None:
        if not self._is_finished:
            self._is_finished = True
            self._end_step()
            unrecorded = [f"{omission.what}: {omission.why}" for omission in self.omissions]
            self.writer.close(is_complete=True, unrecorded=unrecorded)
