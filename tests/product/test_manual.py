"""Runs what the manual shows."""

import re

import pytest
import yaml
from manual import BLOCK, PAGES, ROOT, Reader


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_does_what_it_shows(page, tmp_path, environment):
    Reader(tmp_path, environment).follow(page)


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
    reader = Reader(tmp_path, environment)
    reader.follow(ROOT / "docs/ci.md")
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
