"""The folders include each other in one direction, as docs/architecture.md describes."""

import re

import pytest
from manual import ROOT

# What each top folder may include besides itself, lowest first.
LAYERS = {
    "core": [],
    "compiler": ["core"],
    "sim": ["core"],
    "real": ["core", "sim"],
    "checker": ["core", "compiler"],
    "cli": ["core", "compiler", "sim", "real", "checker"],
}
SOURCES = sorted(
    path.relative_to(ROOT)
    for layer in LAYERS
    for path in (ROOT / layer).rglob("*")
    if path.suffix in (".cpp", ".hpp", ".cu")
)
LIBRARY_HOMES = {
    "Eigen/": "sim/vector/",
    "yaml-cpp/": "compiler/syntax/",
    "zlib.h": "checker/importers/common/",
    "CLI/": "cli/",
    "cuda": "real/",
    "cublas": "real/",
    "nccl.h": "real/",
    "mpi.h": "real/",
}


def included(path, opening='"'):
    return re.findall(rf"^#include {opening}([^\">]+)", (ROOT / path).read_text(), re.MULTILINE)


def edges():
    """Each pair of a source and a header of ours that it includes, split at the slashes."""
    pairs = [(path.parts, tuple(name.split("/"))) for path in SOURCES for name in included(path)]
    assert len(pairs) > len(SOURCES)
    return pairs


def test_a_layer_includes_only_those_beneath_it():
    assert [(a, b) for a, b in edges() if b[0] not in [a[0], *LAYERS[a[0]]]] == []


@pytest.mark.parametrize("layer", ["core", "compiler", "sim", "checker"])
def test_a_folder_includes_only_those_listed_before_it(layer):
    listed = re.search(r"FOLDERS([a-z_.\s]+)", (ROOT / layer / "CMakeLists.txt").read_text())
    order = listed[1].split()

    def place(parts):
        return order.index(parts[1] if len(parts) > 2 else ".")

    assert [(a, b) for a, b in edges() if a[0] == b[0] == layer and place(b) > place(a)] == []


def test_no_two_folders_include_each_other():
    folders = {(a[:-1], b[:-1]) for a, b in edges() if a[:-1] != b[:-1]}
    assert sorted(pair for pair in folders if pair[::-1] in folders) == []


def test_only_the_platform_folder_and_real_know_the_system_or_the_compiler():
    portable = [p for p in SOURCES if not str(p).startswith(("real/", "core/base/platform/"))]
    system = re.compile(r"(?!fmt/|utf8|yaml-cpp/|Random123/|zlib).*\.h|csignal")
    assert [(p, h) for p in portable for h in included(p, "<") if system.fullmatch(h)] == []
    built_in = re.compile(r"__builtin_|__attribute__|\[\[gnu::")
    assert [p for p in portable if built_in.search((ROOT / p).read_text())] == []


def test_a_large_library_stays_in_its_folder():
    strays = [
        (path, header)
        for path in SOURCES
        for header in included(path, "<")
        for start, home in LIBRARY_HOMES.items()
        if header.startswith(start) and not str(path).startswith(home)
    ]
    assert strays == []


def test_only_one_file_of_the_command_line_needs_real():
    assert {a for a, b in edges() if a[0] == "cli" and b[0] == "real"} == {
        ("cli", "real_ranks.cpp")
    }
