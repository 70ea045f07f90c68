"""Each GPU's random generator, which is apart from the CPU's and has the state of CUDA's."""

from __future__ import annotations

import functools
import hashlib
import secrets
import struct
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from shardcheck._torch.gpu.devices import device_of, gpu_named
from shardcheck._torch.gpu.patching import replace
from shardcheck._torch.gpu.residence import HOST

_CpuGenerator: Any = torch.Generator
_STATE = struct.Struct("<QQ")  # The seed and the offset. DTensor moves the offset for each shard.
_OFFSET_STEP = 4

# An op is handed another Python object for the same generator, so they are found by address.
_by_address: weakref.WeakValueDictionary[int, GpuGenerator] = weakref.WeakValueDictionary()


class GpuGenerator(_CpuGenerator):  # type: ignore[misc]
    """Each op draws from a CPU generator that is seeded by a hash of the seed and the offset."""

    def __new__(cls, gpu: int) -> Any:
        return super().__new__(cls)

    def __init__(self, gpu: int) -> None:
        self._gpu = gpu
        self._seed, self._offset = super().initial_seed(), 0
        _by_address[self._cdata] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return GpuGenerator, (self._gpu,), self.get_state()

    def __setstate__(self, state: torch.Tensor) -> None:
        self.set_state(state)

    @property
    def device(self) -> torch.device:
        return device_of(self._gpu)

    def manual_seed(self, seed: int) -> GpuGenerator:
        self._seed, self._offset = int(seed) % (1 << 64), 0
        return self

    def seed(self) -> int:
        return self.manual_seed(secrets.randbits(53)).initial_seed()

    def initial_seed(self) -> int:
        return int(self._seed)

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> GpuGenerator:
        self._offset = offset
        return self

    def get_state(self) -> torch.Tensor:
        return torch.frombuffer(bytearray(self._packed()), dtype=torch.uint8)

    def set_state(self, state: torch.Tensor) -> GpuGenerator:
        if state.dtype != torch.uint8 or state.numel() != _STATE.size:
            raise RuntimeError("RNG state is wrong size")
        self._seed, self._offset = _STATE.unpack(bytes(state.tolist()))
        return self

    def clone_state(self) -> GpuGenerator:
        return GpuGenerator(self._gpu).set_state(self.get_state())

    def graphsafe_get_state(self) -> GpuGenerator:
        """Another handle on the same state."""
        other = GpuGenerator(self._gpu)
        other.__dict__ = self.__dict__
        return other

    def graphsafe_set_state(self, other: GpuGenerator) -> GpuGenerator:
        self.__dict__ = other.__dict__
        return self

    def next_seed(self) -> int:
        digest = hashlib.blake2b(self._packed(), digest_size=8).digest()
        self._offset += _OFFSET_STEP
        return int.from_bytes(digest, "little")

    def _packed(self) -> bytes:
        return _STATE.pack(self._seed, self._offset)


class _AnyGenerator(type(_CpuGenerator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _CpuGenerator)


class Generator(_CpuGenerator, metaclass=_AnyGenerator):  # type: ignore[misc]
    """Stands in for `torch.Generator`."""

    def __new__(cls, device: Any = "cpu") -> Any:
        gpu = gpu_named(device)
        return _CpuGenerator(device) if gpu is None or gpu == HOST else GpuGenerator(gpu)


class _DefaultGenerators(tuple[GpuGenerator, ...]):
    def __getitem__(self, gpu: Any) -> Any:
        return super().__getitem__(gpu % len(self) if isinstance(gpu, int) else gpu)


def install(gpu_count: int, patches: ExitStack) -> None:
    generators = _DefaultGenerators(map(GpuGenerator, range(gpu_count)))
    # A CUDA build that has looked for a driver before the fork would leave the GPUs unseeded.
    replace(patches, torch.cuda, default_generators=generators, _is_in_bad_fork=lambda: False)
    replace(patches, torch._C, _accelerator_getDefaultGenerator=generators.__getitem__)
    patches.callback(setattr, torch, "Generator", _CpuGenerator)
    torch.Generator = Generator  # type: ignore[misc]


@functools.cache
def _position_of(func: Any, name: str) -> int | None:
    names = [argument.name for argument in func._schema.arguments]
    return names.index(name) if name in names else None


def draw(func: Any, args: Sequence[Any], kwargs: dict[str, Any], gpu: int) -> Any:
    """Run a random op whose result is on that GPU, or on the host."""
    if (at := _position_of(func, "dropout_p")) is not None and not any(args[at : at + 1]):
        return func(*args, **kwargs)  # Attention draws nothing unless it drops.
    at = _position_of(func, "generator")
    is_positional = at is not None and at < len(args)
    given = args[at or 0] if is_positional else kwargs.get("generator")
    source: Any = torch.cuda.default_generators[gpu] if gpu != HOST else None
    if given is not None:
        source = _by_address.get(given._cdata)
    if source is None:
        return func(*args, **kwargs)
    if at is None:
        return _with_default_seed(source.next_seed(), lambda: func(*args, **kwargs))
    seeded = _CpuGenerator().manual_seed(source.next_seed())
    if is_positional:
        return func(*args[:at], seeded, *args[at + 1 :], **kwargs)
    return func(*args, **kwargs | {"generator": seeded})


def _with_default_seed(seed: int, run: Callable[[], Any]) -> Any:
    state = torch.default_generator.get_state()
    torch.default_generator.manual_seed(seed)
    try:
        return run()
    finally:
        torch.default_generator.set_state(state)
