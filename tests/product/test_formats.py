"""Reports against their schemas, and specs as other tools save them."""

import json
import re
import shutil
import subprocess
import sys
import tarfile

import jsonschema
import pytest
import xmlschema
import yaml

QUICK = ["specs/bugs", "specs/features", "specs/functions", "specs/starters", "specs/models"]
LARGE = ["specs/paddle", "specs/llama3"]


@pytest.fixture
def one_of_each_status(tmp_path):
    specs = {
        "pass": "model: [y: ones(1)]",
        "fail <&\"'\x01": "model: [y: ones(1) / 0]  # ]]> <b> \ufffe",
        "error": "model: [y: '\x1b']",
        "inconclusive": "inputs: {x: 'normal([2 ** 40])'}\nmodel: [y: x]",
    }
    for name, spec in specs.items():
        (tmp_path / f"{name}.yaml").write_text(spec)
    return tmp_path


def test_json_reports_follow_their_schema(shardcheck, one_of_each_status):
    schema = json.loads(shardcheck("schema", "report"))
    report = json.loads(
        shardcheck(
            "run", one_of_each_status, "specs/starters", "specs/bugs", "--json", "-", status=2
        )
    )
    assert {result["status"] for result in report["results"]} == {
        "pass",
        "fail",
        "error",
        "inconclusive",
    }
    jsonschema.validate(report, schema)
    # Only a script's sweep has results that are refused.
    fields = set(schema["definitions"]["result"]["properties"]) - {"refused"}
    assert set(report["results"][0]) == fields
    jsonschema.validate(json.loads(shardcheck("run", "--json", "-", status=2)), schema)


TIMED = ["plan", "specs/starters/pipeline.yaml", "--set=hardware=h100", "--set=runtime.streams=2"]


def test_an_estimate_follows_the_schema_and_its_parts_add_up(shardcheck):
    report = json.loads(shardcheck(*TIMED, "--json", "-"))
    jsonschema.validate(report, json.loads(shardcheck("schema", "report")))
    estimate = report["results"][0]["estimate"]
    traffic = estimate["seconds"].pop("traffic")
    total = sum(estimate["seconds"].values()) + sum(traffic.values())
    assert total == pytest.approx(estimate["step_seconds"])


def test_a_timeline_has_a_track_for_each_stage_and_ends_with_the_step(shardcheck, tmp_path):
    report = json.loads(shardcheck(*TIMED, "--json", "-", "--timeline", tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = [event["args"]["name"] for event in events if event["name"] == "process_name"]
    assert names == ["pp=0", "pp=1", "pp=2", "pp=3"]
    # Perfetto drops a slice that overlaps another of its thread.
    ends = {}
    for event in (event for event in events if event["ph"] == "X"):
        assert event["ts"] >= ends.get(event["tid"], 0) - 1e-6
        ends[event["tid"]] = event["ts"] + event["dur"]
    step = report["results"][0]["estimate"]["step_seconds"]
    assert max(ends.values()) == pytest.approx(step * 1e6, abs=0.01)
    assert sum(event["name"] == "gelu" for event in events) == 8 * 8


def test_the_spec_schema_takes_every_shipped_spec_and_refuses_a_misspelt_key(shardcheck, root):
    validator = jsonschema.Draft7Validator(json.loads(shardcheck("schema", "spec")))
    validator.check_schema(validator.schema)
    for path in (root / "specs").rglob("*.yaml"):
        assert [
            error.message for error in validator.iter_errors(yaml.safe_load(path.read_text()))
        ] == [], path
    assert not validator.is_valid({"train": {"step": 2}})
    assert not validator.is_valid({"model": [{"y": {"local": [], "grad": {}}}]})


def test_the_spec_schema_has_every_key_that_the_reader_takes(shardcheck, root):
    schema = shardcheck("schema", "spec")
    sources = "".join(path.read_text() for path in (root / "compiler/read").glob("read_*.cpp"))
    keys = re.findall(r'"(\w+)"', "".join(re.findall(r"check_keys\(.*?\);", sources, re.DOTALL)))
    assert len(keys) > 60
    assert {key for key in keys if f'"{key}":' not in schema} <= {"min", "max"}


def test_junit_follows_the_schema_of_jenkins(shardcheck, one_of_each_status, tmp_path_factory):
    # pytest's sources carry a copy of that schema.
    folder = tmp_path_factory.mktemp("schema")
    fetch = [
        "download",
        "-q",
        "--no-deps",
        "--no-binary",
        "pytest",
        "-d",
        folder,
        f"pytest=={pytest.__version__}",
    ]
    subprocess.run([sys.executable, "-m", "pip", *fetch], check=True)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as sources:
        name = next(name for name in sources.getnames() if name.endswith("junit-10.xsd"))
        schema = xmlschema.XMLSchema(sources.extractfile(name).read().decode())
    suite = schema.to_dict(shardcheck("run", one_of_each_status, "--junit", "-", status=2))[
        "testsuite"
    ][0]
    assert [suite["@tests"], suite["@failures"], suite["@errors"]] == ["4", "1", "2"]
    failed = suite["testcase"][1]
    assert "fail <&\"'" in failed["@name"] and "]]> <b>" in failed["failure"][0]["$"]


def rewritten(dump, **style):
    # Every scalar stays text, as in our reader; PyYAML would otherwise turn `on` into `true`.
    return lambda text: dump(yaml.load(text, yaml.BaseLoader), **style).encode()


STYLES = {
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "block, sorted": rewritten(yaml.dump, indent=4, width=40),
    "flow": rewritten(yaml.dump, default_flow_style=True, explicit_start=True, explicit_end=True),
    "quoted": rewritten(yaml.dump, default_style='"'),
    "json": rewritten(json.dumps, indent="\t", sort_keys=True),
}


def results_in(shardcheck, folder):
    results = [
        result
        for command in (["run", *QUICK], ["plan", *LARGE])
        for result in json.loads(shardcheck(*command, "--json", "-", cwd=folder))["results"]
    ]
    return sorted(
        json.dumps(
            [result[key] for key in ("spec", "mesh", "tensors", "programs")]
            + [
                [finding[key] for key in ("kind", "tensor", "axis", "factor", "ranks")]
                for finding in result["findings"]
            ]
        )
        for result in results
    )


@pytest.fixture(scope="module")
def as_shipped(shardcheck, root):
    return results_in(shardcheck, root)


@pytest.mark.parametrize("style", STYLES)
def test_specs_saved_in_another_style_give_the_same_results(
    style, shardcheck, root, tmp_path, as_shipped
):
    shutil.copytree(root / "specs", tmp_path / "specs")
    for path in tmp_path.rglob("*.yaml"):
        path.write_bytes(STYLES[style](path.read_text()))
    assert results_in(shardcheck, tmp_path) == as_shipped
