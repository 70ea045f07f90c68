"""Runs what the manual shows."""

import re

import pytest
import yaml
from manual import BLOCK, PAGES, ROOT, CannotRun, Reader, blocks_of


def cases_of(page):
    """One for each block that is more than a file to save, or a skipped one if there is none."""
    cases = [
        pytest.param(page, block, id=f"{page.name}:{block.line}")
        for block in blocks_of(page)
        if not block.file_name
    ]
    skip = pytest.mark.skip(reason=f"{page.name} has no block to run")
    return cases or [pytest.param(page, None, id=page.name, marks=skip)]


@pytest.fixture(scope="module")
def reader_before(tmp_path_factory, environment):
    """Gives a reader who has yet to run the block. In page order, one reader serves them all."""
    readers = {}

    def find(page, block):
        if page not in readers or block not in readers[page].unread:
            readers[page] = Reader(page, tmp_path_factory.mktemp(page.stem), environment)
        return readers[page]

    return find


@pytest.mark.parametrize(("page", "block"), [case for page in PAGES for case in cases_of(page)])
def test_a_block_does_what_it_shows(page, block, reader_before):
    try:
        reader_before(page, block).follow(block)
    except CannotRun as reason:
        pytest.skip(f"{page.name}:{block.line}: {reason}")


def test_every_function_has_a_row_with_its_parameters():
    # An entry is {"name", "x dim|axis? rest*", body}, where `|` comes before another spelling.
    entry = re.compile(r'\{"(\w+)",\s*"([\w |?*]*)",\s*[^"\s]')
    known = [
        (name, [re.match(r"\w+", word)[0] for word in parameters.split()])
        for source in (ROOT / "compiler/eval/functions").glob("*.cpp")
        for name, parameters in entry.findall(source.read_text())
    ]
    row = re.compile(r"^\| `(\w+)\(([^`]*)\)` \|", re.MULTILINE)
    listed = [
        (name, re.findall(r"(?:^|, )\*?(\w+)", parameters))
        for name, parameters in row.findall((ROOT / "docs/functions.md").read_text())
    ]
    assert known
    assert sorted(listed) == sorted(known)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    words = BLOCK.sub("", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", words):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    for path in re.findall(
        r"`((?:specs|tests|core|compiler|sim|real|bench|scripts|examples)/[\w./-]*)", words
    ):
        assert (ROOT / path).exists(), path


def test_each_gate_is_valid_and_fails_on_a_changed_plan(tmp_path, environment):
    reader = Reader(ROOT / "docs/ci.md", tmp_path, environment)
    reader.catch_up()
    reader.succeed("git init -q . && git add parallel && actionlint")
    reader.succeed("check-jsonschema --builtin-schema vendor.gitlab-ci .gitlab-ci.yml")
    github = yaml.safe_load((tmp_path / ".github/workflows/shardcheck.yml").read_text())
    gitlab = yaml.safe_load((tmp_path / ".gitlab-ci.yml").read_text())
    gates = [
        github["jobs"]["check"]["steps"][3]["run"],
        gitlab["shardcheck"]["script"][1],
        "PRE_COMMIT_HOME=$PWD/cache pre-commit run --all-files",
    ]
    for gate in gates:
        failed = reader.shell(gate)
        assert failed.returncode == 1 and "differ from the snapshot" in failed.stdout
    reader.succeed("shardcheck run parallel --snapshot parallel/plans.snap --update-snapshot")
    for gate in gates:
        reader.succeed(gate)
