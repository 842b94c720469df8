import io
import time

from rich.console import Console

from robo_assets.cli import terminal
from robo_assets.cli.progress import TerminalProgress


def watch(is_terminal):
    """What is shown of 100 episodes that take two seconds each, up to when 40 are done."""
    now, screen = 0, io.StringIO()
    console = Console(file=screen, force_terminal=is_terminal, force_interactive=is_terminal, width=120, _environ={})

    def wait_for(text):
        while not is_terminal and text not in screen.getvalue():
            time.sleep(0.01)

    with TerminalProgress("[red]", "episodes", {"videos": 100, "idle": 0}, console, lambda: now) as progress:
        wait_for("to do")
        progress.advance("videos", 0)
        for _ in range(40):
            now += 2
            progress.advance("videos", 1)
        progress.advance("idle", 0)
        if not is_terminal:
            progress.write_line()
    return screen.getvalue()


def test_a_log_gets_a_plain_line_before_any_episode_is_done_and_later_the_rate():
    lines = watch(is_terminal=False).splitlines()
    assert lines[0] == "[red]/videos: 100 episodes to do"
    assert lines[-1] == "[red]/videos: 40/100 episodes, 30.0 a minute, 2 minutes left"


def test_a_terminal_gets_a_bar_with_rate_and_time_left():
    screen = watch(is_terminal=True)
    assert "━" in screen and "[red]/videos" in screen and "idle" not in screen
    assert "40/100 episodes, 30.0 a minute, 2 minutes left" in screen


def test_a_table_is_never_cut_and_its_text_stays_text(monkeypatch):
    monkeypatch.setattr(terminal, "out", Console(file=(screen := io.StringIO()), width=12, soft_wrap=True))
    terminal.table(["step", "on disk"], [["[red]größe\x1b", "1,000.5 kB"], ["图像", "0"]])
    assert screen.getvalue().splitlines() == [
        "  step               on disk",
        "  [red]größe\\x1b  1,000.5 kB",
        "  图像                     0",
    ]
