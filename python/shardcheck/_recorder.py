"""Following a training loop through its steps, whichever framework runs it."""

from __future__ import annotations

import contextlib
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from shardcheck._journal import Array, Journal, Line
from shardcheck._naming import Naming, Placement, check_placement
from shardcheck._weights import InitialWeights

# What wrappers put into the names of the model that they wrap.
_WRAPPER_NAMES = re.compile(r"\b(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)(\.|$)")
PRECISIONS = ["float64", "float32", "float16", "bfloat16"]


class EnoughSteps(BaseException):
    """Ends a script under capture. It is no Exception, so that the script does not catch it."""


@dataclass
class Piece:
    """A rank's part of a tensor, with what the tensor itself says of its placement."""

    values: Array
    placement: dict[str, str] = field(default_factory=dict)
    cut_order: list[str] = field(default_factory=list)


@dataclass
class Options:
    naming: Naming = field(default_factory=Naming)
    values: bool = True
    steps: int | None = None
    ends_script: bool = False  # After `steps`, raise EnoughSteps.
    weights_from: Path | None = None


@dataclass
class _Value:
    name: str
    piece: Piece
    fields: Line


class Recorder(ABC):
    """A step begins with the first forward pass after an optimizer's step, or after the start."""

    active: ClassVar[Recorder | None] = None

    def __init__(self, journal: Journal, options: Options) -> None:
        self.journal = journal
        self.options = options
        self.precision = "float64"  # The coarsest type that the code has cast a finer one to.
        self._weights = InitialWeights(options.weights_from) if options.weights_from else None
        self._step = -1
        self._is_between_steps = True
        self._is_over = False
        self._depth = 0
        self._modules: dict[int, tuple[str | None, Any]] = {}
        self._params: dict[str, Any] = {}
        self._sites: dict[str, Line] = {}
        self._values: list[_Value] = []
        self._has_gradient: set[str] = set()
        self._first_optimizer: Any = None
        self._optimizer_steps = 0

    @abstractmethod
    def hooks(self) -> contextlib.AbstractContextManager[object]:
        """Have the framework call the methods below, and write its calls to the journal."""

    @abstractmethod
    def site(self) -> Line: ...

    @abstractmethod
    def is_tensor(self, value: object) -> bool: ...

    @abstractmethod
    def piece(self, tensor: Any) -> Piece | None:
        """A copy of the local values; None if a record cannot express their placement."""

    @abstractmethod
    def gradient(self, param: Any) -> Any:
        """Zeros if the param has none yet, and None if it is frozen."""

    @abstractmethod
    def named_parts(self, model: Any) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        """The modules and the params of a model, by name."""

    @abstractmethod
    def overwrite(self, param: Any, values: Array) -> None: ...

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        if Recorder.active:
            raise RuntimeError("this process is being recorded already")
        Recorder.active = self
        try:
            with self.hooks(), contextlib.suppress(EnoughSteps):
                yield
            self._finish()
        finally:
            Recorder.active = None
            self.journal.close(is_whole=False)

    def note_precision(self, name: str) -> None:
        self.precision = max(self.precision, name, key=PRECISIONS.index)

    def before_forward(self, module: Any) -> None:
        self._depth += 1
        if self._depth > 1 or self._is_over:
            return
        if id(module) in self._modules:
            return self.begin_step()
        modules, params = self.named_parts(module)
        if params:  # A loss module is no model.
            self.begin_step()
            if not self._is_over:
                self._add_model(module, modules, params)

    def after_forward(self, module: Any, output: object) -> None:
        self._depth = max(self._depth - 1, 0)
        name, _ = self._modules.get(id(module), (None, None))
        if name is None or self._is_over or not self.options.values:
            return
        self._sites[name] = self.site()
        if isinstance(output, Mapping):
            output = list(output.values())
        parts = output if isinstance(output, tuple | list) else [output]
        tensor = next((part for part in parts if self.is_tensor(part)), None)
        # A whole model's output has no name that a pipeline's stages could agree on.
        if name and tensor is not None:
            self._take(name, tensor, {"optional": True}, otherwise="unknown")

    def before_update(self, optimizer: object, params: Iterable[Any]) -> None:
        if self._first_optimizer is None:
            self._first_optimizer = optimizer
        if not self._is_over:
            self._take_gradients({id(param) for param in params})

    def after_update(self, optimizer: object) -> None:
        self._is_between_steps = True
        if optimizer is self._first_optimizer:
            self._optimizer_steps += 1
        if self._optimizer_steps == self.options.steps:
            # All ranks stop here, and not at their next forward pass, which some reach by a call.
            self.journal.takes_calls = False
            if self.options.ends_script:
                raise EnoughSteps

    def begin_step(self) -> None:
        if not self._is_between_steps or self._is_over:
            return
        if not self.journal.takes_calls:
            return self._finish()
        if self._step >= 0:
            self._end_step()
        self._step += 1
        self._is_between_steps = False
        self.journal.step(self._step)

    def observe(self, name: str, tensor: Any, place: Placement) -> None:
        check_placement(place, self.journal.mesh, f"`{name}`")
        if not self.is_tensor(tensor):
            raise TypeError(f"`{name}` is a {type(tensor).__name__}, and no tensor")
        if not self._is_over:
            self._take(name, tensor, self.site(), place=place)

    def _add_model(self, model: Any, modules: Mapping[str, Any], params: Mapping[str, Any]) -> None:
        def plain(name: str) -> str:
            return self.options.naming.renamed(_WRAPPER_NAMES.sub("", name).rstrip("."))

        known = {id(param) for param in self._params.values()}
        fresh = {plain(name): param for name, param in params.items() if id(param) not in known}
        prefix = ""
        while any(prefix + name in self._params for name in fresh):
            prefix += f"{type(model).__name__}."
        for name, module in modules.items():
            # A wrapper has the name of what it wraps, so only one of them is recorded.
            is_inner = _WRAPPER_NAMES.fullmatch(name.rpartition(".")[2])
            own = None if is_inner else name and prefix + plain(name)
            self._modules.setdefault(id(module), (own, module))
        self._modules.setdefault(id(model), (None, model))
        for name, param in fresh.items():
            self._params[prefix + name] = param
            if self._weights and not self.options.naming.skips(prefix + name):
                self._copy_weight(self._weights, prefix + name, param)
            self._take(prefix + name, param, {"variant": "initial"} if self._step else {})

    def _copy_weight(self, weights: InitialWeights, name: str, param: Any) -> None:
        piece = self._placed_piece(name, param, {}, "replicate")
        if piece:
            cuts = {axis: piece.placement[axis] for axis in piece.cut_order}
            self.overwrite(param, weights.piece(name, cuts, self.journal, piece.values.shape))

    def _placed_piece(
        self, name: str, tensor: Any, place: Placement, otherwise: str
    ) -> Piece | None:
        piece = self.piece(tensor)
        if piece:
            axes = self.journal.mesh.sizes
            written = self.options.naming.placement(name) | dict(place)
            piece.cut_order = [a for a in axes if a not in piece.cut_order] + piece.cut_order
            piece.placement = dict.fromkeys(axes, otherwise) | written | piece.placement
        return piece

    def _take(
        self,
        name: str,
        tensor: Any,
        fields: Line,
        *,
        place: Placement | None = None,
        otherwise: str = "replicate",
    ) -> None:
        if not self.options.values or self.options.naming.skips(name):
            return
        piece = self._placed_piece(name, tensor, place or {}, otherwise)
        if piece:
            self._values.append(_Value(name, piece, fields))
        elif not fields.get("optional"):
            raise ValueError(
                f"a record cannot express how `{name}` is placed: pass a mesh that has the "
                "tensor's own axes, or record it whole"
            )

    def _take_gradients(self, among: set[int]) -> None:
        # The last params come first, as they do in the backward pass.
        for name, param in reversed(self._params.items()):
            if self.options.values and id(param) in among and name not in self._has_gradient:
                self._has_gradient.add(name)
                if (gradient := self.gradient(param)) is not None:
                    self._take(f"grad({name})", gradient, {})

    def _end_step(self) -> None:
        params = self._params.values()
        # A missing gradient is taken as zeros, so that a rank that has lost one is found.
        if self._first_optimizer is None and any(p.grad is not None for p in params):
            self._take_gradients({id(p) for p in params})
        for name, param in self._params.items():
            self._take(name, param, {"updated": True})
        self._has_gradient.clear()
        counts = Counter(value.name for value in self._values if "updated" not in value.fields)
        seen: Counter[str] = Counter()
        for value in self._values:
            bare = value.name.removeprefix("grad(").removesuffix(")")
            site = self._sites.get(bare) or self._sites.get(bare.rpartition(".")[0], {})
            fields = {"name": value.name, "precision": self.precision} | site | value.fields
            fields |= {"placement": value.piece.placement, "cut_order": value.piece.cut_order}
            if counts[value.name] > 1 and "updated" not in fields:
                # Module outputs may go uncompared; what the user has asked for may not.
                if fields.get("optional"):
                    fields["microbatch"] = seen[value.name]
                else:
                    fields["name"] += f"[{seen[value.name]}]"
                seen[value.name] += 1
            self.journal.tensor(value.piece.values, fields)
        self._values.clear()

    def _finish(self) -> None:
        if not self._is_over:
            self._is_over = True
            self._end_step()
            self.journal.close(is_whole=True)


def observe(name: str, tensor: Any, place: Placement | None = None) -> None:
    """Record a tensor, such as the loss, in the current step. Outside a check, do nothing.

    A plain tensor is taken as replicated on every axis that `place` does not name.
    """
    if Recorder.active:
        Recorder.active.observe(name, tensor, place or {})
