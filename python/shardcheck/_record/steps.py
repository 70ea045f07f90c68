"""Following a training loop through its steps, whichever framework runs it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NoReturn

from shardcheck._core.placement import Placement, check_placement
from shardcheck._record.adapter import Adapter, Module, Tensor
from shardcheck._record.buffers import Buffers
from shardcheck._record.by_hand import GradientsByHand
from shardcheck._record.closures import Closure
from shardcheck._record.gradients import Gradients
from shardcheck._record.model import ModelIndex
from shardcheck._record.observed import Observed
from shardcheck._record.omissions import Omissions
from shardcheck._record.options import RecordOptions
from shardcheck._record.outputs import Outputs
from shardcheck._record.strays import StrayParams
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
        self.omissions = Omissions()
        self.is_cut_short = False
        self._adapter = adapter
        self._options = options
        self._models = ModelIndex(options.naming)
        self._tensors = StepTensors(writer, adapter, options.naming)
        self._observed = Observed()
        self._outputs = Outputs(adapter, self._tensors, options.naming)
        self._buffers = Buffers(adapter, self._models, self._tensors)
        shared = adapter, self._models, self._tensors, self._observed, self.omissions
        self._gradients = Gradients(*shared)
        self._by_hand = GradientsByHand(*shared)
        self._strays = StrayParams(*shared)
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
    def records_values(self) -> bool:
        return self._options.values and not self._is_finished

    @property
    def records_races(self) -> bool:
        return self._options.races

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
        if name is None or not self.records_values:
            return
        self._tensors.module_sites[name] = self._adapter.user_site()
        self._strays.note_in_module(self._adapter.named_params(module).values())
        if name:
            self._outputs.add_inner(name, output)
        else:
            self._outputs.add_of_model(self._models.label_of(module), output)

    def before_backward(self, params: Iterable[Tensor]) -> None:
        self._strays.before_backward(params)
        if self._trains_by_hand:
            self._by_hand.before_backward()

    def on_returned_gradients(
        self, inputs: Sequence[Tensor], gradients: Sequence[Tensor | None]
    ) -> None:
        if self._trains_by_hand:
            self._by_hand.note_returned(inputs, gradients)

    def before_clearing(self, is_cleared: Callable[[Tensor], bool]) -> None:
        if self._trains_by_hand:
            self._by_hand.before_clearing(is_cleared)

    def before_update(self, optimizer: object, tensors: Iterable[Tensor], closure: Any) -> Any:
        if self._first_optimizer is None:
            self._first_optimizer = optimizer
            self._by_hand.forget()
        record = functools.partial(self._record_gradients, optimizer, list(tensors))
        if closure is not None and self.records_values:
            return Closure(closure, self.writer, record)
        record()
        return closure

    def after_update(self, optimizer: object, closure: Any) -> None:
        if self.records_values:
            if isinstance(closure, Closure):
                self._end_closure(optimizer, closure)
            self._gradients.after_update(optimizer)
        self._is_between_steps = True
        if optimizer is self._first_optimizer:
            self._optimizer_steps += 1
        if self._optimizer_steps == self._options.steps:
            # All ranks stop here, and not at their next forward pass, which some reach by a call.
            self.writer.records_calls = False
            if self._options.ends_script:
                self.cut_short()

    def cut_short(self) -> NoReturn:
        """End the user's code here. Its record is whole."""
        self.writer.records_calls = False
        self.is_cut_short = True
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
        if self.records_values:
            self._tensors.add(name, tensor, self._adapter.user_site(), place=place)
            self._observed.add(tensor)
            self._strays.note_observed(tensor)

    @property
    def _trains_by_hand(self) -> bool:
        return self.records_values and self._first_optimizer is None

    def _record_gradients(self, optimizer: object, tensors: Sequence[Tensor]) -> None:
        if self.records_values:
            self._strays.before_update(tensors)
            self._gradients.before_update(optimizer, tensors)

    def _end_closure(self, optimizer: object, closure: Closure) -> None:
        if closure.is_followed_by_calls:
            self._gradients.record_again()
        elif not closure.evaluations:
            closure.on_gradients()
            gradients = map(self._adapter.gradient, self._models.params.values())
            if not any(one is not None and self._tensors.is_nonzero(one) for one in gradients):
                self.omissions.add(
                    f"the gradients that {type(optimizer).__name__} applies",
                    "its step never calls its closure, and leaves no `.grad`. Give it no closure",
                )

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
        self._buffers.note_new_model()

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
        has_optimizer = self._first_optimizer is not None
        if not has_optimizer and self._by_hand.finish():
            self._gradients.record_without_optimizer()
        self._gradients.end_step()
        self._strays.end_step(has_optimizer=has_optimizer)
        self._observed.clear()
        for name, param in self._models.params.items():
            self._tensors.add(name, param, {"updated": True})
        self._buffers.end_step()
        self._tensors.flush()

    def _finish(self) -> None:
        if not self._is_finished:
            self._is_finished = True
            self._end_step()
            unrecorded = [f"{omission.what}: {omission.why}" for omission in self.omissions]
            self.writer.close(is_complete=True, unrecorded=unrecorded)
