"""An op that lacks its row, a kernel, a rule or a gradient must fail to compile."""

import os
import subprocess

import pytest

SCALAR = "core/ops/scalar.hpp"
GRADIENTS = "compiler/ops/primitives/elementwise.cpp"
RULES = "compiler/ops/rules.hpp"

# The file to patch, what its one line to leave out holds, the file to compile, and a word that
# the compiler's complaint must have.
OMISSIONS = {
    "a function's row": (SCALAR, '.name = "cos"', "core/ops/op.cpp", "cos"),
    "its real kernel": (SCALAR, "case cos: return std::cos", "sim/kernels/scan.cpp", "cos"),
    "its integer kernel": (SCALAR, "case bit_or: return a | b", "core/ops/op.cpp", "bit_or"),
    "its gradient": (GRADIENTS, "case F::cos:", GRADIENTS, "cos"),
    "whether a primitive rounds": (
        "core/ops/op.hpp",
        "bool rounds() const { return reduction ==",
        "core/ops/op.cpp",
        "rounds",
    ),
    "a primitive's kernel": (
        "sim/kernels/kernels.hpp",
        "run(const op::Cumsum&",
        "sim/eigen_device.cpp",
        "Cumsum",
    ),
    "a primitive's factors": (
        RULES,
        "factors(const op::Cumsum&",
        "compiler/ops/factors.cpp",
        "Cumsum",
    ),
    "a primitive's gradient": (
        RULES,
        "gradient(const op::Cumsum&",
        "compiler/ops/factors.cpp",
        "Cumsum",
    ),
}


def compiled(source, *folders):
    """Compiles the first copy of `source` in `folders`, with no warning asked for."""
    path = next(folder / source for folder in folders if (folder / source).exists())
    includes = [f"-I{folder}" for folder in folders]
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-fsyntax-only", *includes, path]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("source", sorted({case[2] for case in OMISSIONS.values()}))
def test_the_sources_compile_as_they_are(root, source):
    done = compiled(source, root)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("omission", OMISSIONS)
def test_leaving_out_fails_to_compile(root, tmp_path, omission):
    patched, words, source, complaint = OMISSIONS[omission]
    lines = (root / patched).read_text().splitlines(keepends=True)
    kept = [line for line in lines if words not in line]
    assert len(kept) == len(lines) - 1
    (tmp_path / patched).parent.mkdir(parents=True)
    (tmp_path / patched).write_text("".join(kept))

    done = compiled(source, tmp_path, root)
    assert done.returncode != 0
    assert complaint in done.stderr
