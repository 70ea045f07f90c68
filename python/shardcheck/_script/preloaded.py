"""What the fork server imports, so that no rank of any run imports it again."""

import gc
import importlib.util

from shardcheck._launch.confinement.patching import index_modules

_MODULES = (
    "torch._dynamo",
    "torch.distributed.fsdp",
    "torch.distributed.tensor.parallel",
    "shardcheck._launch.rank",
    "shardcheck._torch.rank",
    "shardcheck._script.task",
)
# PyTorch imports these on first use, in the releases that have them.
_LATE_MODULES = (
    "torch._subclasses.schema_check_mode",
    "torch.profiler._cupti_monitor",
    "torch.utils._sympy.reference",
)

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
