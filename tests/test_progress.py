"""The line that a long import or compile shows on a terminal."""

import io
import os
import re
import select
import sys
import threading

import pytest

import relay_lite as relay
from relay_lite import _progress
from relay_lite._progress import stage, tracked

ERASE = "\x1b[2K"
STYLE = re.compile(r"\x1b\[[\d;]*m")


class Terminal:
    def __init__(self, screen):
        self.screen, self.shown = screen, ""

    def read(self, seconds=0):
        while select.select([self.screen], [], [], seconds)[0]:
            self.shown, seconds = self.shown + os.read(self.screen, 4096).decode(), 0
        return STYLE.sub("", self.shown)

    def is_erased(self):
        """Whether the cursor is visible again, on the line where it began, and that is blank."""
        shown = self.read(0.1)
        is_back = shown.count("\n") == shown.count("\x1b[1A")
        return is_back and shown.endswith(ERASE) and shown.rfind("?25h") > shown.rfind("?25l")

    def wait_for(self, text):
        for _ in range(2000):
            if text in self.read(0.01):
                return
        pytest.fail(f"{text!r} is not in {self.shown[-200:]!r}")


@pytest.fixture
def open_terminal(monkeypatch):
    """A test calls it, since pytest replaces stderr between its fixtures and its body."""
    screen, line = pytest.importorskip("pty").openpty()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("RELAY_LITE_PROGRESS", raising=False)
    monkeypatch.setattr(_progress, "_REDRAW_SECONDS", 0.005)

    def opened(patience=0.0):
        monkeypatch.setattr(_progress, "_PATIENCE_SECONDS", patience)
        monkeypatch.setattr(sys, "stderr", stream)
        return Terminal(screen)

    with open(line, "w") as stream:
        yield opened
        monkeypatch.undo()
    os.close(screen)


def test_it_counts_the_outermost_of_several_items_and_erases_itself(open_terminal):
    terminal = open_terminal()
    with stage("whole"):
        terminal.wait_for("relay_lite: whole")
        for _ in tracked([0], "single"):
            for number in tracked(range(2), "outer"):
                for _ in tracked(range(3), "inner"):
                    terminal.wait_for(f"relay_lite: outer {number}/2")
    assert terminal.is_erased()
    assert "inner" not in terminal.shown


def test_an_error_finds_the_line_erased(open_terminal):
    terminal = open_terminal()
    with pytest.raises(ZeroDivisionError):
        for number in tracked([0, 1], "dividing"):
            terminal.wait_for("dividing 0/2")
            _ = 1 / number
    assert terminal.is_erased()
    assert _progress._current.job is None


def test_a_label_is_shown_as_plain_text(open_terminal):
    terminal = open_terminal()
    with stage("[/b] {x} :smile: \x07"):
        terminal.wait_for(r"[/b] {x} :smile: \u0007")


def test_short_work_shows_nothing(open_terminal):
    terminal = open_terminal(patience=60)
    assert list(tracked("abc", "letters")) == ["a", "b", "c"]
    assert terminal.read(0.02) == ""


@pytest.mark.parametrize("reason", ["variable", "pipe", "no stream"])
def test_it_can_be_off(reason, open_terminal, monkeypatch):
    open_terminal()
    if reason == "variable":
        monkeypatch.setenv("RELAY_LITE_PROGRESS", "0")
    else:
        monkeypatch.setattr(sys, "stderr", io.StringIO() if reason == "pipe" else None)
    assert [_progress._current.job for _ in tracked("ab", "letters")] == [None, None]


def test_threads_take_turns_at_the_line(open_terminal):
    terminal, first_may_end = open_terminal(), threading.Event()

    def first():
        with stage("first"):
            first_may_end.wait(30)

    (thread := threading.Thread(target=first)).start()
    terminal.wait_for("first")
    with stage("second"):
        terminal.shown = ""
        while terminal.read(0.01).count("relay_lite: first") < 10:
            assert thread.is_alive()
        assert "second" not in terminal.shown
        first_may_end.set()
        terminal.wait_for("second")
    thread.join()
    assert terminal.is_erased()


def test_a_compile_names_its_stages(open_terminal, monkeypatch):
    from relay_lite.graph_exec.backends.cpu.code import CpuGenerator

    terminal, prepare = open_terminal(), CpuGenerator.prepare

    def slow(*args):
        terminal.wait_for("compiling kernels 0/2")
        return prepare(*args)

    monkeypatch.setattr(CpuGenerator, "prepare", slow)
    x = relay.var("x", shape=(2, 3))
    relay.compile(relay.Function([x], relay.nn.softmax(relay.nn.softmax(x), 0)))
    assert terminal.is_erased()
