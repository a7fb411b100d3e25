import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from ollama_native.events import Progress
from ollama_native.progress import terminal_progress
from tests.cli.processes import Terminal, visible

PULL = [
    Progress("pulling manifest"),
    *(Progress("pulling weights", "sha256:1", 2_000_000, done) for done in (0, 500_000, 2_000_000)),
    Progress("success"),
]
IMPORTS = "import sys; from ollama_native.events import Progress; from ollama_native.progress import terminal_progress"


def script(*lines):
    return "\n".join([IMPORTS, "with terminal_progress() as show:", *(f"    {line}" for line in lines)])


def shows(*events):
    return [f"show({event!r})" for event in events]


def screen(output):
    """The lines that remain on a terminal that has obeyed carriage returns, erasures and moves up."""
    lines, row = [""], 0
    for piece in re.split(r"(\n|\x1b\[2K|\x1b\[1A)", output):
        if piece == "\n":
            row += 1
            lines += [""] * (row + 1 - len(lines))
        elif piece == "\x1b[1A":
            row -= 1
        else:
            lines[row] = "" if piece == "\x1b[2K" else lines[row] + visible(piece).replace("\r", "")
    return [" ".join(line.replace("━", "").split()) for line in lines if line]


def drawn(*lines):
    with Terminal(sys.executable, "-c", script(*lines)) as terminal:
        status, output = terminal.finish()
    assert status == 0, output
    return output


def test_a_library_call_is_silent_without_a_terminal(capsys):
    with terminal_progress() as show:
        for event in PULL:
            show(event)
    assert capsys.readouterr() == ("", "")


def test_plain_prints_each_status_once_on_stderr(capsys):
    with terminal_progress(plain=True) as show:
        for event in PULL:
            show(event)
    assert capsys.readouterr() == ("", "pulling manifest\npulling weights\nsuccess\n")


def test_downloads_that_interleave_on_threads_print_once_each(capsys):
    events = [Progress(f"pulling {part}", None, 100, done) for done in range(100) for part in "ab"]
    with terminal_progress(plain=True) as show, ThreadPoolExecutor(4) as pool:
        list(pool.map(show, events))
    assert sorted(capsys.readouterr().err.splitlines()) == ["pulling a", "pulling b"]


def test_events_after_the_block_are_dropped(capsys):
    with terminal_progress(plain=True) as show:
        show(PULL[0])
    show(PULL[1])
    assert capsys.readouterr().err == "pulling manifest\n"


def test_a_terminal_keeps_one_line_for_each_step_in_order():
    first, bar, last = screen(drawn(*shows(*PULL, PULL[3])))
    assert (first, last) == ("pulling manifest", "success")
    assert bar.startswith("pulling weights 100% 2.0/2.0 MB")


def test_the_bar_moves_while_the_step_runs():
    with Terminal(sys.executable, "-c", script(*shows(*PULL[:3]), "input()")) as terminal:
        assert "25%" in terminal.read_until("0.5/2.0 MB")


def test_a_step_that_learns_its_size_late_becomes_a_bar():
    [line] = screen(drawn(*shows(Progress("converting"), Progress("converting", None, 10, 10))))
    assert line.startswith("converting 100%")


def test_more_files_than_the_terminal_has_rows_are_all_shown():
    lines = screen(drawn("for part in range(40): show(Progress(f'part{part}', None, 5, 5))"))
    assert [line.split()[0] for line in lines] == [f"part{part}" for part in range(40)]


def test_a_failure_leaves_the_unfinished_bar_and_restores_the_cursor():
    output = drawn(*shows(*PULL[:3]), "sys.exit(0)")
    assert screen(output)[-1].startswith("pulling weights 25%")
    assert output.rfind("\x1b[?25h") > output.rfind("\x1b[?25l")


def test_a_status_is_neither_markup_nor_a_control_sequence():
    status = "[bold]a\x1b]0;title\x07 :cat:"
    lines = screen(drawn(*shows(Progress(status), Progress(status, "sha256:1", 1, 1))))
    assert [line[:24] for line in lines] == ["[bold]a?]0;title? :cat:", "[bold]a?]0;title? :cat: "]


def test_standard_output_is_left_alone():
    assert "True" in drawn(*shows(PULL[0]), "print(sys.stdout is sys.__stdout__)")


def test_rich_is_not_imported_before_the_first_event():
    assert drawn("print('rich' in sys.modules)") == "False\r\n"


def test_a_process_without_stderr_can_still_pull():
    code = "import sys; sys.stderr = None\n" + script(*shows(*PULL))
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
