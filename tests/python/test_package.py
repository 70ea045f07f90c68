"""The shape of the package: its exceptions, its layers, and what it leaves behind."""

import ast
import threading
from pathlib import Path

import pytest

import shardcheck

# A folder may import those of a lower layer, and itself.
LAYERS = {
    "_core": 0,
    "_record": 1,
    "_launch": 2,
    "_torch": 3,
    "_paddle": 3,
    "adapters": 3,
    "_script": 4,
    "_api": 5,
}


@pytest.mark.parametrize(
    ("error", "builtin"),
    [
        (shardcheck.CheckFailed, AssertionError),
        (shardcheck.Inconclusive, RuntimeError),
        (shardcheck.RankError, RuntimeError),
    ],
)
def test_an_exception_has_the_common_base_and_a_builtin_one(error, builtin):
    assert issubclass(error, shardcheck.ShardcheckError)
    assert issubclass(error, builtin)


@pytest.mark.parametrize("folder", LAYERS)
def test_a_folder_imports_only_lower_layers(folder):
    files = (Path(shardcheck.__file__).parent / folder).glob("*.py")
    imported = {
        node.module.split(".")[1]
        for file in files
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("shardcheck.")
    }
    assert imported
    assert [other for other in imported - {folder} if LAYERS[other] >= LAYERS[folder]] == []


def test_recording_leaves_no_hook_behind_even_after_an_exception(tmp_path):
    torch = pytest.importorskip("torch")
    with pytest.raises(ZeroDivisionError), shardcheck.recording(tmp_path):
        assert torch.nn.modules.module._global_forward_hooks
        raise ZeroDivisionError
    assert not torch.nn.modules.module._global_forward_hooks
    assert "__setattr__" not in vars(torch.Tensor)
    assert threading.Thread.start.__module__ == "threading"
    assert torch._C._len_torch_dispatch_stack() == 0


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("spec", lambda: shardcheck.trace("job", spec="")),
        ("paths", lambda: shardcheck.trace("job", "")),
        ("standard", lambda: shardcheck.compare("", "job")),
        ("other", lambda: shardcheck.compare("job", "")),
        ("against", lambda: shardcheck.capture(print, 2, against="")),
        ("out", lambda: shardcheck.capture(print, 2, out="")),
        ("out", lambda: shardcheck.verify(print, 2, out="")),
        ("folder", lambda: shardcheck.recording("").__enter__()),
    ],
)
def test_an_empty_path_is_refused_and_not_taken_for_none(name, call):
    with pytest.raises(ValueError, match=f"`{name}` is empty"):
        call()
