"""What the fork server imports, so that no rank of any run imports it again."""

import atexit
import gc
import importlib.util
import os

from shardcheck._launch.confinement.patching import index_modules

_MODULES = (
    "torch._dynamo",
    "torch.distributed.fsdp",
    "torch.distributed.tensor.parallel",
    "shardcheck._launch.rank_servers",
    "shardcheck._torch.rank",
    "shardcheck._script.task",
    "shardcheck._script.early_imports",
)
# These are imported on first use, in the releases of PyTorch that have them.
_LATE_MODULES = (
    "torch._subclasses.schema_check_mode",
    "torch.distributed.algorithms.ddp_comm_hooks",
    "torch.profiler._cupti_monitor",
    "torch.utils._sympy.reference",
)

# This runs after the libraries' own handlers. If Python then unloaded them, Triton would take the
# frozen objects for leaks, and list them on the user's terminal.
atexit.register(os._exit, 0)

# Imports make little garbage, and searching for it takes a fifth of their time.
gc.disable()
try:
    for name in _MODULES:
        importlib.import_module(name)
    for name in filter(importlib.util.find_spec, _LATE_MODULES):
        importlib.import_module(name)
    index_modules()
finally:
    gc.freeze()
    gc.enable()
