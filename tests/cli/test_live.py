import io
import sys

import pytest
from rich.text import Text

from lbsync.cli.output import terminal
from lbsync.cli.output.live import LiveView

LEAVES_THE_LIVE_SCREEN = "\x1b[?1049l"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def small_screen(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    for name, value in {"TERM": "xterm", "COLUMNS": "40", "LINES": "6"}.items():
        monkeypatch.setenv(name, value)


def show(*pages):
    with LiveView() as view:
        for number, lines in enumerate(pages):
            with view.page(f"Page {number}"):
                for line in lines:
                    terminal.say(line)


def on_a_terminal(monkeypatch, *pages):
    monkeypatch.setattr(sys, "stdout", screen := Terminal())
    show(*pages)
    return screen.getvalue().split(LEAVES_THE_LIVE_SCREEN)


def test_a_pipe_gets_only_the_pages_that_differ(capsys):
    show(["down"], ["down"], ["up"])

    assert capsys.readouterr().out == "Page 0\ndown\n\nPage 2\nup\n\n"


def test_only_the_last_page_stays_on_a_terminal(monkeypatch):
    during, after = on_a_terminal(monkeypatch, ["down"], ["up"])

    assert "down" in during
    assert Text.from_ansi(after).plain.split() == ["Page", "1", "up"]


def test_a_page_that_is_too_tall_says_how_much_is_missing(monkeypatch):
    during, _ = on_a_terminal(monkeypatch, [f"line {number}" for number in range(10)])

    assert ("line 2" in during, "line 3" in during) == (True, False)
    assert "(7 more lines do not fit.)" in during


def test_a_name_is_never_markup_or_a_control_code(monkeypatch):
    for shown in on_a_terminal(monkeypatch, ["[bold]x:smile:\x1b[2J"]):
        assert r"[bold]x:smile:\x1b[2J" in shown
