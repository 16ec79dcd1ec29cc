"""The one line that explains a wait for the compiler."""

import os
import subprocess
import sys
import time

from firstspike._support.compile_notice import CompileNotice

FIRST_USE = """
from firstspike._support.compile_notice import NOTICE
NOTICE.seconds_left = 0
from firstspike._runtime.sorting import sort
import numpy
sort(numpy.ones((2, 3)))
"""


def test_short_waits_add_up_and_it_is_said_once(capsys):
    notice = CompileNotice(patience=3600)
    with notice.compiling():
        time.sleep(0.01)
    assert capsys.readouterr().err == ""
    assert notice.seconds_left < 3600
    notice.seconds_left = 0
    for _ in range(2):
        with notice.compiling():
            time.sleep(0.2)
    assert capsys.readouterr().err.count("compiling") == 1


def test_only_a_process_with_an_empty_cache_says_it(tmp_path):
    def said():
        settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        done = subprocess.run(
            [sys.executable, "-c", FIRST_USE], env=settings, capture_output=True, check=True
        )
        assert done.stdout == b""
        return done.stderr.count(b"compiling")

    assert [said(), said()] == [1, 0]
