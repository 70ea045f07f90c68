"""Each way to install, by the manual's own commands in a fresh clone, used from outside it."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from manual import BLOCK, PAGES, ROOT

BLOCKS = [
    body
    for page in PAGES
    for needs, _, body in BLOCK.findall(page.read_text())
    if needs == "a clone"
]


def shown(words):
    (block,) = [body for body in BLOCKS if words in body]
    return block


class User:
    """One with a home of their own, whose `sudo` installs packages beneath it."""

    def __init__(self, home):
        self.home, self.clone = home, home / "clone"
        # The generator, compiler and libraries are those of `build`, so that ccache serves this.
        self.environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | {
            "CCACHE_DIR": subprocess.getoutput("ccache --get-config cache_dir"),
            "CMAKE_GENERATOR": "Ninja",
            "CXX": "c++",
            "SKBUILD_CMAKE_DEFINE": f"CMAKE_IGNORE_PREFIX_PATH={sys.base_prefix};"
            "SHARDCHECK_CUDA=OFF",
        }
        self.run(f"git clone --quiet '{ROOT}' clone", home)

    def run(self, script, folder=None):
        command = ["bash", "-ec", script]
        done = subprocess.run(
            command,
            cwd=folder or self.clone,
            env=self.environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    def in_new_environment(self, folder, script, *options):
        subprocess.run([sys.executable, "-m", "venv", *options, folder / "venv"], check=True)
        self.run(f". '{folder}/venv/bin/activate'\n{script}")
        return folder / "venv"

    def runs_the_paddle_examples(self, program, folder):
        ran = self.run(f"'{program}' init paddle >&2; '{program}' run paddle --quiet", folder)
        assert ran == "10 passed\n"

    def needs_only_the_runtimes(self, program):
        needed = re.findall(r"NEEDED.*\[(\S+?)\.so", self.run(f"readelf --dynamic '{program}'"))
        assert needed and all(
            re.fullmatch(r"libc|libm|libgcc_s|libstdc\+\+|ld-linux.*", name) for name in needed
        )


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    return User(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="module")
def installed_from_source(user):
    user.run(f"export HOME='{user.home}'\n" + shown("cmake --install"))
    return user.home / ".local"


def test_the_manual_shows_no_other_way():
    assert len(BLOCKS) == 4


def test_from_source(user, installed_from_source, tmp_path):
    user.runs_the_paddle_examples(installed_from_source / "bin/shardcheck", tmp_path)
    assert (installed_from_source / "share/shardcheck/specs/llama3/405b.yaml").exists()


@pytest.mark.usefixtures("installed_from_source")
def test_debian_package(user, tmp_path):
    # apt sees the machine's packages, but its database and the new files go to a scratch root.
    database = tmp_path / "root/var/lib/dpkg"
    (database / "updates").mkdir(parents=True)
    shutil.copy("/var/lib/dpkg/status", database)
    options = [
        f"Dir::State::status={database}/status",
        f"Dir::State::extended_states={tmp_path}/states",
        f"Dir::Log={tmp_path}",
        f"Dir::Cache={tmp_path}",
        "Debug::NoLocking=true",
        f"DPkg::Options::=--root={tmp_path}/root",
        f"DPkg::Options::=--log={tmp_path}/dpkg.log",
        "DPkg::Options::=--force-not-root",
    ]
    flags = " ".join(f"-o '{option}'" for option in options)
    user.run(f'sudo() {{ "$@" --yes {flags}; }}\n' + shown("cpack"))
    user.needs_only_the_runtimes(tmp_path / "root/usr/bin/shardcheck")
    user.runs_the_paddle_examples(tmp_path / "root/usr/bin/shardcheck", tmp_path)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip(source, user, tmp_path):
    script = shown("pip wheel") if source == "wheel" else f"pip install git+{user.clone.as_uri()}"
    venv = user.in_new_environment(tmp_path, script)
    user.needs_only_the_runtimes(next((venv / "lib").rglob("bin/shardcheck")))
    user.runs_the_paddle_examples(venv / "bin/shardcheck", tmp_path)
    user.run(f"'{venv}/bin/python' -c 'import shardcheck'", tmp_path)
    assert next((venv / "lib").rglob("shardcheck/py.typed"))


def test_a_build_without_the_libraries_says_in_one_line_what_to_install(tmp_path):
    hidden = [
        f"-DCMAKE_FIND_ROOT_PATH_MODE_{kind}=ONLY" for kind in ("INCLUDE", "LIBRARY", "PACKAGE")
    ]
    command = ["cmake", "-S", ROOT, "-B", tmp_path, f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", *hidden]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode != 0 and done.stderr.count("CMake Error") == 1
    (named,) = re.findall(r"sudo apt-get install (.*)", done.stderr)
    installed = (ROOT / "scripts/install-packages").read_text().replace("boost-test", "boost")
    assert len(named.split()) == 9 and all(package in installed for package in named.split())


def test_pip_with_torch(user, tmp_path):
    # PyPI's torch is gigabytes, so the one that these tests use meets the requirement.
    venv = user.in_new_environment(tmp_path, shown("[torch]"), "--system-site-packages")
    check = "import shardcheck, tensor_parallel as t; shardcheck.verify(t.train, dict(tp=2))"
    user.run(f"PYTHONPATH='{user.clone}/examples' '{venv}/bin/python' -c '{check}'", tmp_path)
