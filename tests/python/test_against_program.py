"""The package and the program each read patterns and placements, and must read them alike."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import shardcheck
from shardcheck._core.mesh import Mesh
from shardcheck._core.naming import Naming
from shardcheck._core.placement import check_placement, local_values
from shardcheck._core.program import find_program
from shardcheck._record.writer import RankWriter

pytest.importorskip("hypothesis")

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

# Each example is a batch of cases for one run of the program.
in_batches = settings(
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

# With few letters, patterns and names often nearly match.
dotted_names = st.builds(
    lambda first, rest: ".".join([first, *rest]),
    st.sampled_from(["a", "b", "ab", "a_b"]),
    st.lists(st.sampled_from(["a", "b", "ab", "ba", "0", "10"]), max_size=3),
)
letters_of_patterns = st.sampled_from(["a", "b", "0", ".", ".", "*", "*", "**"])
any_patterns = st.lists(letters_of_patterns, min_size=1, max_size=6).map("".join)


@st.composite
def patterns_near(draw, names):
    """A name with some spans replaced by wildcards, which may or may not reach over them."""
    pattern = draw(st.sampled_from(names))
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(pattern)))
        end = draw(st.integers(start, len(pattern)))
        pattern = pattern[:start] + draw(st.sampled_from(["*", "**"])) + pattern[end:]
    return pattern


@in_batches
@given(st.data())
def test_a_pattern_places_the_same_params_and_gradients(data):
    names = data.draw(st.lists(dotted_names, min_size=8, max_size=20, unique=True))
    patterns = data.draw(st.lists(any_patterns | patterns_near(names), min_size=20, max_size=30))
    shard = {"tp": "shard(0)"}
    spec = {
        "mesh": [{"tp": 2}],
        "params": dict.fromkeys(names, "normal([2])"),
        # The loss has a dim to cut, as a pattern may match it too.
        "model": [{"loss": f"sum({names[0]}, 0, keepdim=true)"}],
        "train": {},
    }
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{index}.yaml") for index in range(len(patterns))]
        for path, pattern in zip(paths, patterns, strict=True):
            path.write_text(json.dumps(spec | {"place": {pattern: shard}}))
        command = [find_program(), "plan", "--json", "-", *paths]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    tensors = [*names, *(f"grad({name})" for name in names)]
    for pattern, result in zip(patterns, json.loads(done.stdout)["results"], strict=True):
        naming = Naming(place={pattern: shard})
        ours = {name for name in tensors if naming.placement(name) == shard}
        if result["status"] == "pass":
            theirs = {name for name in tensors if result["tensors"][name]["placement"] == shard}
            assert ours == theirs, pattern
        else:
            assert "matches no" in str(result["error"]), pattern
            assert not ours, pattern


meshes = st.lists(st.integers(1, 3), min_size=1, max_size=3).map(
    lambda sizes: Mesh(dict(zip(["dp", "tp", "cp"], sizes, strict=False)))
)


@st.composite
def placed_tensors(draw, mesh):
    """A tensor of distinct values, and a placement whose axes are in the order of their cuts."""
    ndim = draw(st.integers(1, 3))
    partial = draw(st.sampled_from(["", "(sum)", "(avg)", "(max)", "(min)"]))
    placement, divisors, must_be_even = {}, [1] * ndim, set()
    for axis in draw(st.permutations(list(mesh.sizes))):
        kind = draw(st.sampled_from(["shard", "strided", "zigzag", "partial", "replicate"]))
        if kind in ("partial", "replicate"):
            placement[axis] = kind + (partial if kind == "partial" else "")
            continue
        dim = draw(st.integers(-ndim, ndim - 1))
        blocks = draw(st.integers(1, 3)) if kind == "strided" else 2 if kind == "zigzag" else 1
        placement[axis] = f"{kind}({dim}, {blocks})" if kind == "strided" else f"{kind}({dim})"
        divisors[dim] *= blocks * mesh.sizes[axis]
        if kind != "shard":
            must_be_even.add(dim % ndim)
    shape = [
        divisor * draw(st.integers(1, 2)) if dim in must_be_even else draw(st.integers(1, 7))
        for dim, divisor in enumerate(divisors)
    ]
    return np.arange(1.0, np.prod(shape) + 1).reshape(shape), placement


def compare_pieces(mesh, tensors, cut=local_values):
    """The program's verdict on the pieces that `cut` gives each rank, against the wholes."""
    with tempfile.TemporaryDirectory() as folder:
        wholes, record = Path(folder, "wholes.safetensors"), Path(folder, "record")
        save_file({f"t{index}": whole for index, (whole, _) in enumerate(tensors)}, wholes)
        for rank in range(mesh.rank_count):
            writer = RankWriter(record, rank, mesh)
            for index, (whole, placement) in enumerate(tensors):
                fields = {"name": f"t{index}", "placement": placement, "cut_order": list(placement)}
                writer.tensor(np.ascontiguousarray(cut(whole, placement, mesh, rank)), fields)
            writer.close(is_complete=True)
        return shardcheck.compare(wholes, record)


@in_batches
@given(st.data())
def test_the_program_puts_together_what_the_package_cuts(data):
    mesh = data.draw(meshes)
    tensors = data.draw(st.lists(placed_tensors(mesh), min_size=15, max_size=25))
    for _, placement in tensors:
        check_placement(placement, mesh, "the tensor")
    assert len(compare_pieces(mesh, tensors).require_pass().compared) == len(tensors)


@pytest.mark.parametrize("placed", ["strided(0, 2)", "zigzag(0)"])
def test_the_program_tells_one_cut_from_another(placed):
    def cut_plainly(whole, _, mesh, rank):
        return local_values(whole, {"tp": "shard(0)"}, mesh, rank)

    report = compare_pieces(Mesh({"tp": 2}), [(np.arange(8.0), {"tp": placed})], cut_plainly)
    assert report.status == "fail"
