"""The names of the modules and params that a rank has run."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

from shardcheck._core.naming import Naming
from shardcheck._record.adapter import Module, Tensor

# What wrappers put into the names of the model that they wrap.
_WRAPPER_NAMES = re.compile(r"\b(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)(\.|$)")


class ModelIndex:
    """A model is a module that has params, and is called from outside any other module."""

    def __init__(self, naming: Naming) -> None:
        self.params: dict[str, Tensor] = {}  # A tied param is here under each of its names.
        self._naming = naming
        self._models: list[tuple[Module, str]] = []  # With the prefix of their names.
        self._labels: dict[int, str] = {}
        # Keeping the module alive keeps its id from being given to another.
        self._modules: dict[int, tuple[str | None, Module]] = {}

    def __contains__(self, module: Module) -> bool:
        return id(module) in self._modules

    def name_of(self, module: Module) -> str | None:
        """Empty for a whole model, and None for a module that is not to be recorded."""
        return self._modules[id(module)][0] if module in self else None

    def label_of(self, module: Module) -> str:
        """Words for the module's model, which tell it from a part of it, such as a stage."""
        return self._labels[id(module)]

    def named_in_models(self, named: Callable[[Module], Mapping[str, Tensor]]) -> dict[str, Tensor]:
        """What `named` finds in all models, under names like those of their params."""
        found: dict[str, Tensor] = {}
        for model, prefix in self._models:
            own = {self._plain(name): tensor for name, tensor in named(model).items()}
            while any(prefix + name in found or prefix + name in self.params for name in own):
                prefix += f"{type(model).__name__}."
            found |= {prefix + name: tensor for name, tensor in own.items()}
        return found

    def add(
        self, model: Module, modules: Mapping[str, Module], params: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Name a model's modules and params, and return the params that are new.

        If an earlier model has taken one of the names, they all get the model's class as a prefix.
        """
        known = {id(param) for param in self.params.values()}
        new = {self._plain(name): param for name, param in params.items() if id(param) not in known}
        prefix = ""
        while any(prefix + name in self.params for name in new):
            prefix += f"{type(model).__name__}."
        self._models.append((model, prefix))
        names = sorted(prefix + self._plain(name) for name in params)
        label = names[0] if len(names) == 1 else f"{len(names)} params, {names[0]} to {names[-1]}"
        for name, module in modules.items():
            self._labels.setdefault(id(module), f"the model with {label}")
            # A wrapper has the name of what it wraps, so only one of them is recorded.
            is_wrapped = _WRAPPER_NAMES.fullmatch(name.rpartition(".")[2])
            recorded_as = None if is_wrapped else name and prefix + self._plain(name)
            self._modules.setdefault(id(module), (recorded_as, module))
        self._modules.setdefault(id(model), (None, model))
        added = {prefix + name: param for name, param in new.items()}
        self.params |= added
        return added

    def _plain(self, name: str) -> str:
        return self._naming.renamed(_WRAPPER_NAMES.sub("", name).rstrip("."))
