"""What an adapter can say of a library."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from torch import Tensor
    from torch.nn import Module


@dataclass(kw_only=True)
class Shard:
    """What this rank holds of a param, and where that lies in the param of one device."""

    param: Tensor
    shape: Sequence[int]  # Of the whole.
    holders: Sequence[int]  # Among these ranks, params of one name are parts of one whole.
    positions: ArrayLike | None = None  # Row-major, for each element held; None if it is all.
    name: str | None = None  # The whole's, if it is another than the param's own.
    values: Callable[[], Tensor] | None = None  # Gives a view of them, if they are not in `param`.
    is_stale_after_step: bool = False  # The next forward pass brings the update.


@dataclass(kw_only=True)
class Master:
    """The optimizer updates `count` elements of `tensor`, from `offset`, in place of `param`.

    They stand for the elements of the param's shard from `start`. Both are counted as if flat.
    """

    param: Tensor
    tensor: Tensor
    count: int
    start: int = 0
    offset: int = 0


@dataclass(frozen=True)
class Axis:
    """This rank's group in one kind of parallelism."""

    kind: str  # As the report is to call it.
    ranks: Sequence[int]
    splits_data: bool = False  # Its ranks are to read different samples.


class Adapter:
    """Each rank makes one, once the script has imported the library. No method may communicate."""

    releases: ClassVar[tuple[str, str]]  # The first and the last that it understands, as "0.15".
    thin_layers: ClassVar[Sequence[str]] = ()  # Modules whose lines a finding is not to cite.
    # Pairs of files between which every script on the library races. That is then a warning.
    known_races: ClassVar[Sequence[tuple[str, str]]] = ()

    def __init__(self) -> None:
        self.steppers: list[Any] = []  # The instances of the classes of `steps`, as they are made.

    def steps(self) -> Iterable[tuple[type, str]]:
        """The classes and methods that take a step: clip, run optimizers, and update the params."""
        return ()

    def child_name(self, parent: Module, key: str) -> str:
        """What one device calls the child `key` of `parent`. Empty if `parent` is a wrapper."""
        return key

    def shards(self, module: Module, name: str) -> Iterable[Shard]:
        """Of any params in `module`. Outer modules are asked first, and the first answer holds."""
        return ()

    def masters(self) -> Iterable[Master]:
        """For all tensors that optimizers hold in place of params. `count` may be 0."""
        return ()

    def axes(self) -> Iterable[Axis]:
        return ()

    def loaders(self) -> Iterable[type]:
        """The classes whose iterators give a rank its batches, if they are no DataLoaders."""
        return ()

    def join(self, batches: Sequence[Any]) -> Any:
        """One batch with the samples of several from such a loader."""
        raise NotImplementedError("the adapter cannot join batches")
