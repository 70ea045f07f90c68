"""Recording the samples that each DataLoader collates, and giving the reference all ranks'."""

from __future__ import annotations

import functools
import io
import pickle
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten
from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _BaseDataLoaderIter

from shardcheck._core.errors import Inconclusive
from shardcheck._record.sites import user_frames
from shardcheck._script.data_plan import DataPlan
from shardcheck._script.nominal_types import mark, nominal_type
from shardcheck._script.origins import Origin, Origins
from shardcheck._script.quiet import as_array, nested_tensors, unobserved
from shardcheck._script.values import Store, ValueLog, digest
from shardcheck._torch.gpu.patching import wrap
from shardcheck.adapters import Adapter


class _Fetched(NamedTuple):
    """What a worker sends back. The keys are empty if the samples cannot be pickled."""

    batch: Any
    samples_key: str
    batch_key: str


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A row of a data set would bring the whole set's storage with it.
        if type(value) is torch.Tensor and not value.is_complex():
            return _tensor_of, (as_array(value), value.dtype, nominal_type(value))
        return NotImplemented


def _tensor_of(values: Any, dtype: torch.dtype, nominal: torch.dtype) -> torch.Tensor:
    with unobserved():
        tensor = torch.from_numpy(values.copy()).to(dtype)
    if dtype is torch.float64:
        mark(tensor, nominal)
    return tensor


def _keep(value: object, store: Store) -> str:
    file = io.BytesIO()
    try:
        with unobserved():
            _Pickler(file).dump(value)
    except (pickle.PicklingError, TypeError, AttributeError):
        return ""
    return store.put_bytes(file.getvalue())


class _KeepingCollate:
    def __init__(self, collate: Callable[[Any], Any], store: Store) -> None:
        self._collate = collate
        self._store = store

    def __call__(self, samples: Any) -> _Fetched:
        samples_key = _keep(samples, self._store)
        batch = self._collate(samples)
        return _Fetched(batch, samples_key, _keep(batch, self._store))


def _site() -> str:
    return "loader at " + " < ".join(f"{file}:{line}" for file, line in user_frames())


class Loaders:
    """A loader is known by the lines that start its passes, and a pass by its number there."""

    def __init__(self, log: ValueLog, origins: Origins, plan: DataPlan | None) -> None:
        self._log = log
        self._origins = origins
        self._plan = plan
        self._passes: Counter[str] = Counter()
        self._fetches: Counter[str] = Counter()

    def install(self, patches: ExitStack) -> None:
        iterator_class: Any = _BaseDataLoaderIter
        begin, fetch, length = iterator_class.__init__, iterator_class.__next__, DataLoader.__len__

        def begin_pass(iterator: Any, loader: Any) -> None:
            begin(iterator, loader)
            iterator._shardcheck_pass = self._new_pass(_site())
            if not self._plan:
                iterator._collate_fn = _KeepingCollate(iterator._collate_fn, self._log.store)

        def fetch_batch(iterator: Any) -> Any:
            return self._next(iterator, fetch)

        # Schedules and epochs are worked out from it, so the reference is told the ranks'.
        def count_batches(loader: Any) -> int:
            count = length(loader)
            key = f"{_site()} of {len(loader.dataset) if hasattr(loader.dataset, '__len__') else 0}"
            if self._plan:
                return self._plan.loader_length(key, count)
            self._log.clue("loader-length", key=key, count=count)
            return count

        patches.enter_context(mock.patch.object(iterator_class, "__init__", begin_pass))
        patches.enter_context(mock.patch.object(iterator_class, "__next__", fetch_batch))
        patches.enter_context(mock.patch.object(DataLoader, "__len__", count_batches))

    def follow_library(self, patches: ExitStack, adapter: Adapter) -> None:
        """Such a loader gives finished batches. It goes by its name, which outlasts its lines."""

        def begin_pass(begin: Any, loader: object) -> Iterator[Any]:
            batches, site = begin(loader), f"loader {type(loader).__name__}"
            iterator = SimpleNamespace(_shardcheck_pass=self._new_pass(site), join=adapter.join)

            def fetch(_: object) -> Any:
                batch = next(batches)
                return (
                    batch if self._plan else _Fetched(batch, *[_keep(batch, self._log.store)] * 2)
                )

            return iter(functools.partial(self._next, iterator, fetch), object())

        for loader_class in adapter.loaders():
            wrap(patches, loader_class, "__iter__", begin_pass)

    def _new_pass(self, site: str) -> tuple[str, int]:
        self._passes[site] += 1
        return site, self._passes[site] - 1

    def _next(self, iterator: Any, fetch: Any) -> Any:
        was_paused, self._origins.is_paused = self._origins.is_paused, True
        try:
            return (self._replay if self._plan else self._record)(iterator, fetch)
        finally:
            self._origins.is_paused = was_paused

    def _mark(self, batch: Any, site: str, shares: Sequence[int] = ()) -> Any:
        self._origins.mark_batch(batch, Origin(site, self._fetches[site], shares=shares))
        self._fetches[site] += 1
        return batch

    def _record(self, iterator: Any, fetch: Any) -> Any:
        site, number = iterator._shardcheck_pass
        try:
            fetched = fetch(iterator)
        except StopIteration:
            self._log.add("fetch", site=site, of_pass=number, samples=None, batch=None)
            raise
        # Pinning its memory may have made it a plain list.
        batch, samples_key, batch_key = fetched
        line = dict(zip(("file", "line"), next(iter(user_frames()), ()), strict=False))
        self._log.add(
            "fetch", site=site, of_pass=number, samples=samples_key, batch=batch_key, **line
        )
        return self._mark(batch, site)

    def _replay(self, iterator: Any, fetch: Any) -> Any:
        assert self._plan
        site, number = iterator._shardcheck_pass
        parts = self._plan.next_batches(site, number)
        if parts is None:  # The ranks stopped before this one, or never made this pass.
            return self._mark(fetch(iterator), f"own {site}")
        if not parts:
            raise StopIteration
        if not all(part["samples"] for part in parts):
            raise Inconclusive(f"the samples of the {site} cannot be pickled")
        load = lambda key: pickle.loads(self._log.store.get_bytes(key))  # noqa: E731
        batches = [load(part["batch"]) for part in parts if part["batch"]]
        if len(batches) == len(parts) == 1:
            return self._mark(batches[0], site)
        if hasattr(iterator, "join"):
            with unobserved():
                joined_batch = iterator.join(batches)
            return self._mark(joined_batch, site)
        samples = [load(part["samples"]) for part in parts]
        collate = iterator._collate_fn
        # One that draws random numbers, as to mask tokens, would not give the ranks' batches again.
        is_repeatable = not batches or _digests(collate(samples[0])) == _digests(batches[0])
        if iterator._auto_collation and is_repeatable and isinstance(samples[0], list):
            joined = [sample for part in parts for sample in load(part["samples"])]
            return self._mark(collate(joined), site, [len(one) for one in samples])
        shares = [len(next(nested_tensors(one), [0])) for one in batches]
        return self._mark(_concatenated(batches, site), site, shares)


def _digests(batch: object) -> list[str]:
    with unobserved():
        return [digest(as_array(tensor)) for tensor in nested_tensors(batch)]


def _concatenated(batches: list[Any], site: str) -> Any:
    def plain(batch: Any) -> Any:  # Hugging Face's batches are mappings that hold a dict.
        return tree_map(lambda one: dict(one) if hasattr(one, "keys") else one, batch)

    flat = [tree_flatten(plain(batch)) for batch in batches]
    try:
        columns = zip(*(leaves for leaves, _ in flat), strict=True)
        leaves = [torch.cat(one) if isinstance(one[0], torch.Tensor) else one[0] for one in columns]
    except (RuntimeError, ValueError) as error:
        raise Inconclusive(f"the ranks' batches from the {site} cannot be joined") from error
    return tree_unflatten(leaves, flat[0][1])
