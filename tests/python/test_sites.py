"""Telling the user's lines from those of libraries."""

import runpy
import sys
import threading

import pytest

from shardcheck._record.sites import user_frames

LIBRARY = "def call(function, results):\n    results.append(function())\n"


@pytest.fixture(params=["site-packages", "target"])
def call_in_library(request, tmp_path, monkeypatch):
    folder = tmp_path / request.param
    (folder / "trainer").mkdir(parents=True)
    (folder / "trainer" / "loop.py").write_text(LIBRARY)
    if request.param == "target":
        (folder / "trainer-1.0.dist-info").mkdir()
        monkeypatch.syspath_prepend(folder)
    return runpy.run_path(str(folder / "trainer" / "loop.py"))["call"]


def next_line():
    return __file__, sys._getframe(1).f_lineno + 1


def test_the_frames_of_a_library_are_left_out(call_in_library):
    results, expected = [], []

    def step():
        expected.insert(0, next_line())
        call_in_library(user_frames, results)

    expected.append(next_line())
    call_in_library(step, [])
    assert results[0][:2] == expected


def test_a_thread_with_none_of_the_users_code_gets_the_main_threads_line(call_in_library):
    results = []
    thread = threading.Thread(target=call_in_library, args=(user_frames, results))
    expected = next_line()
    thread.start(), thread.join()
    assert results[0][0] == expected


def test_a_script_beside_installed_packages_is_the_users(tmp_path, monkeypatch):
    script = tmp_path / "train.py"
    script.write_text(LIBRARY)
    (tmp_path / "trainer-1.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(script)])
    results = []
    runpy.run_path(str(script))["call"](user_frames, results)
    assert results[0][0] == (str(script), 2)
