"""Progress on a terminal, where rich draws it."""

import io
import re
import sys

import pytest

from hotset.pipeline.runtime.progress import Progress

HIDE_CURSOR = "\x1b[?25l"
SHOW_CURSOR = "\x1b[?25h"


class Terminal(io.StringIO):
    def isatty(self):
        return True


def attach_terminal(monkeypatch):
    """Within the test, since pytest sets standard error anew after the fixtures."""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(sys, "stderr", Terminal())
    return sys.stderr


def test_a_stage_has_a_bar_and_leaves_a_line(monkeypatch):
    terminal = attach_terminal(monkeypatch)
    progress = Progress(shown=True)
    note = "[bold]:smile: " + "a long name " * 20
    with progress.following("count", [10, 30], "entries"):
        progress.update("count", 0, 1.0, reused=True)
        progress.update("count", 1, 0.5, reused=False)
        progress.note(note)

    shown = terminal.getvalue()
    assert " 62%, " in shown
    assert note.strip() in shown
    assert "count      done in " in shown
    assert shown.endswith("entries/s, 25% from an earlier run\n")


def test_a_stage_that_fails_gives_the_cursor_back(monkeypatch):
    terminal = attach_terminal(monkeypatch)
    with pytest.raises(KeyboardInterrupt), Progress(shown=True).following("count", [1], "entries"):
        raise KeyboardInterrupt

    shown = terminal.getvalue()
    assert shown.rindex(SHOW_CURSOR) > shown.rindex(HIDE_CURSOR)
    assert "done in" not in shown


def test_a_dumb_terminal_gets_plain_lines(monkeypatch):
    terminal = attach_terminal(monkeypatch)
    monkeypatch.setenv("TERM", "dumb")
    with Progress(shown=True).following("count", [1], "entries"):
        pass
    assert re.fullmatch(r"count +done in [^\n\x1b]*\n", terminal.getvalue())
