"""Runs what the manual shows. docs/contributing.md gives the rules for each kind of block."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- needs: [^\n]* -->\n)?^```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def steady(output):
    """Times vary, and so may the last digits of an error, which can move a line break."""
    output = re.sub(r"\d+\.\d\d s\b", "TIME", output)
    return " ".join(re.sub(r"\d\.\d+e-1\d", "TINY", output).split())


class Reader:
    """Follows one page in a folder of its own."""

    def __init__(self, folder, environment):
        for name in ("specs", "examples", "build"):
            (folder / name).symlink_to(ROOT / name)
        self.folder = self.here = folder
        self.environment = environment

    def shell(self, script):
        return subprocess.run(
            ["bash", "-c", script],
            cwd=self.here,
            env=self.environment,
            text=True,
            check=False,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def succeed(self, script):
        done = self.shell("set -e\n" + script)
        assert done.returncode == 0, script + done.stdout
        return done.stdout

    def output_of(self, command):
        if command.startswith("cd "):
            self.here /= command.removeprefix("cd ")
            return ""
        return self.shell(command).stdout

    def follow(self, page):
        for needs, language, body in BLOCK.findall(page.read_text()):
            if needs:
                continue
            named = re.match(r"# (\S+\.(ya?ml|py))\n", body)
            if named:
                (self.folder / named[1]).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / named[1]).write_text(body)
            elif language == "yaml":
                (self.folder / "shown.yaml").write_text(body)
                self.succeed("shardcheck run shown.yaml")
            elif language == "sh":
                self.succeed(body)
            elif language == "python":
                self.succeed(f"python -c {shlex.quote(body)}")
            elif language == "console":
                for command, shown in re.findall(
                    r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", body, re.MULTILINE
                ):
                    assert steady(self.output_of(command)) == steady(shown), command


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
