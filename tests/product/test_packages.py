"""Each way to install, used from outside the checkout."""

import os
import re
import subprocess
import sys

import pytest


def run(*command, cwd=None):
    bare = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=bare, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def runs_the_paddle_examples(program, folder):
    run(program, "init", "paddle", cwd=folder)
    assert run(program, "run", "paddle", "--quiet", cwd=folder) == "10 passed\n"


def needs_only_the_runtimes(program):
    needed = re.findall(r"NEEDED.*\[(\S+?)\.so", run("readelf", "--dynamic", program))
    assert needed and all(
        re.fullmatch(r"libc|libm|libgcc_s|libstdc\+\+|ld-linux.*", name) for name in needed
    )


def test_cmake_install(root, tmp_path):
    run("cmake", "--install", root / "build", "--prefix", tmp_path / "local")
    runs_the_paddle_examples(tmp_path / "local/bin/shardcheck", tmp_path)
    assert (tmp_path / "local/share/shardcheck/specs/llama3/405b.yaml").exists()


def test_debian_package(root, tmp_path):
    run("cpack", "--config", root / "build/CPackConfig.cmake", "-B", tmp_path)
    run("dpkg-deb", "--extract", next(tmp_path.glob("shardcheck_*.deb")), tmp_path / "system")
    needs_only_the_runtimes(tmp_path / "system/usr/bin/shardcheck")
    runs_the_paddle_examples(tmp_path / "system/usr/bin/shardcheck", tmp_path)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip(source, root, tmp_path, monkeypatch):
    # The compiler and the libraries are those of `build`, not conda's, so that ccache serves this.
    monkeypatch.setenv("CXX", "c++")
    monkeypatch.setenv("SKBUILD_CMAKE_DEFINE", f"CMAKE_IGNORE_PREFIX_PATH={sys.base_prefix}")
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    pip = tmp_path / "venv/bin/pip"
    if source == "wheel":
        run(pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, root)
    run(pip, "install", next(tmp_path.glob("*.whl"), f"git+{root.as_uri()}"))
    needs_only_the_runtimes(next((tmp_path / "venv/lib").rglob("bin/shardcheck")))
    runs_the_paddle_examples(tmp_path / "venv/bin/shardcheck", tmp_path)
    run(tmp_path / "venv/bin/python", "-c", "import shardcheck", cwd=tmp_path)
    assert next((tmp_path / "venv/lib").rglob("shardcheck/py.typed"))
