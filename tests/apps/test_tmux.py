"""The chat in tmux, which keeps the screen as a terminal does."""

import json
import os
import random
import signal
import subprocess

import pytest

from served import wait_until
from test_chat import scripted_model
from tiny_gguf import Sizes, write_model

DOCUMENT = """\
# Kettles

A **bold** word, an *odd* one, `code`, 2*3*4 and \\(x\\,y\\), in a line that has to be wrapped. See [this](http://a.test).
Prices
| Thing | Price |
|---|--:|
| 東京 | 12.50 |

1. One, which is also long enough to be wrapped
   - within
2. Two

> Quoted

```python
def f():

    return "**a**"
```
"""
SHOWN = """\
Kettles

A bold word, an odd one, code, 2*3*4
and \\(x\\,y\\), in a line that has to be
wrapped. See this (http://a.test).
Prices

Thing │ Price
──────┼──────
東京  │ 12.50

1. One, which is also long enough to
   be wrapped
   • within
2. Two

│ Quoted

def f():

    return "**a**"
"""
TALLER_THAN_THE_SCREEN = [
    "|a|b|\n|-|-|\n" + "".join(f"|{'x' * n}|{n} y|\n" for n in range(30)),
    "**" + "word " * 200 + "end** after",
    "```\n" + "".join(f"\t{'z' * n * 3}\n" for n in range(30)) + "w" * 700 + "\n```",
    "".join(f"{n}. *item* {n}\n" for n in range(1, 30)),
    "文字" * 300 + "\n===",
]


def held_open(*command):
    """tmux may drop the last output of a pane whose process ends, so a shell stays after the command."""
    return ["sh", "-c", '"$@"; read _', "sh", *command]


class Window:
    def __init__(self, folder, command):
        self.socket = folder / f"{len(list(folder.iterdir()))}.socket"
        variables = ["env", "-i", "TERM=screen", f"HOME={folder}"]
        start = ["new-session", "-d", "-x", 40, "-y", 12, "-c", folder, *variables, *command]
        self.tmux("-u", "-f", "/dev/null", "set", "-g", "remain-on-exit", "on", ";", *start)

    def tmux(self, *arguments):
        return subprocess.check_output(["tmux", "-S", self.socket, *map(str, arguments)], encoding="utf-8")

    def screen(self, *flags):
        return self.tmux("capture-pane", "-p", "-S", "-", *flags)

    def wait(self, text):
        wait_until(lambda: text in self.screen("-J"))

    def type(self, *keys):
        wait_until(lambda: self.screen().rstrip().endswith("\n>"))
        self.tmux("send-keys", *keys)


@pytest.fixture
def window(tmp_path):
    windows = []
    yield lambda *command: windows.append(Window(tmp_path, command)) or windows[-1]
    for each in windows:
        each.tmux("kill-server")


@pytest.fixture
def show(window, tmp_path):
    """show(pieces) gives the screen, with its styles, after the renderer has had those pieces."""

    def screen_after(pieces, *flags):
        (tmp_path / "pieces").write_text("\0".join(pieces), encoding="utf-8")
        shown = window(*held_open("sh", "-c", f"'{os.environ['IX_SHOW_MARKDOWN']}' <pieces; echo THE-END"))
        shown.wait("THE-END")
        return shown.screen(*flags).split("THE-END")[0]

    return screen_after


def test_markdown_is_laid_out_and_styled(show):
    assert show([DOCUMENT]) == SHOWN
    assert "\x1b[1mbold" in show([DOCUMENT], "-e")


def test_what_only_looks_like_markup_stays(show):
    lines = [
        r"$\hat{x}_i + \hat{y}_{j}$ \(\|x\|\)",
        "$$",
        "x",
        "=",
        "+ b",
        "$$",
        "~5 to 3~5, __init__.py",
        "[1]: http://a.test",
    ]
    assert show(["\n".join(lines)]).splitlines() == lines
    assert show(["**$5** and **$6**\n\n- a\n  ```\n  b\n  ```\n  **c**"]) == "$5 and $6\n\n• a\n  b\n  c\n"
    made = subprocess.check_output(os.environ["IX_SHOW_MARKDOWN"], input=b"Run:\n```\nall:\n\tcc a.c\n```")
    assert b"\tcc a.c" in made


@pytest.mark.parametrize("mark", ["*", "**", "_", "~~"])
def test_a_mark_that_opens_in_an_address_and_closes_after_it_loses_no_word(show, mark):
    assert show([f"[a]({mark}b){mark} c"]).replace(mark, "") == "a (b) c\n"


def test_a_streamed_answer_leaves_the_screen_of_the_whole_one(show):
    generator = random.Random(1)
    pieces = [
        "\n",
        "\n",
        "\n\n",
        "  ",
        "word ",
        "東",
        "- ",
        "2. ",
        "> ",
        "# ",
        "```",
        "a|b",
        "-|-",
        "*",
        "`",
        "==",
        "[a]: b",
        "$",
        "~",
    ]
    noise = ["".join(generator.choices(pieces, k=150)) for _ in range(20)]
    for text in [DOCUMENT, *TALLER_THAN_THE_SCREEN, *noise]:
        assert show(list(text), "-e") == show([text], "-e"), text


def test_the_program_renders_on_a_terminal_and_not_in_a_pipe(window, binary, run, tmp_path):
    model = scripted_model(tmp_path, ["-", "▁**bo", "ld**"])
    assert run("-m", model, "-p", "a").stdout == "- **bold**\n"
    window(*held_open(binary, "-m", model, "-p", "a")).wait("• bold\n")
    window(*held_open(binary, "-m", model, "-p", "a", "--no-markdown")).wait("- **bold**\n")


def test_a_killed_chat_comes_back_on_another_model(window, binary, tiny_model, tmp_path):
    endless = write_model(tmp_path / "endless.gguf", sizes=Sizes(context=1 << 17))
    first = window(binary, "-m", endless, "-t", 1, "--grammar", 'root ::= many{300}\nmany ::= "z"{300}', "-n", 3)
    first.type("one", "Enter")
    first.wait("zzz")
    first.type("/set predict -1", "Enter")
    first.wait("Set predict")
    first.type("two", "Enter")

    def saved():
        (path,) = (tmp_path / ".local/state/inference-x/chats").glob("*.json")
        return [message["content"] for message in json.loads(path.read_text())["messages"]]

    wait_until(lambda: len(saved()) == 4 and saved()[3])
    os.kill(int(first.tmux("display-message", "-p", "#{pane_pid}")), signal.SIGKILL)
    wait_until(lambda: first.tmux("display-message", "-p", "#{pane_dead}") == "1\n")
    before = saved()

    second = window(binary, "--continue", "-m", tiny_model, "-n", 2)
    second.wait("Loaded 4 messages")
    second.type("three", "Enter")
    wait_until(lambda: len(saved()) == 6)
    assert saved()[:5] == [*before, "three"] and before[:3] == ["one", "zzz", "two"]


def test_tab_completes_commands_settings_and_paths(window, binary, tiny_model, tmp_path):
    (tmp_path / "my notes").mkdir()
    for name in ("é1.txt", "è2.txt"):
        (tmp_path / "my notes" / name).write_text("text")
    chat = window(binary, "-m", tiny_model)
    chat.type("/rea", "Tab", "my", "Tab", "Tab")
    chat.wait("my notes/è2.txt  my notes/é1.txt")
    chat.tmux("send-keys", "é", "Tab", "Enter")
    chat.wait("Attached my notes/é1.txt")
    chat.type("/set top-k", "Tab", "3", "Enter")
    chat.wait("Set top-k to 3")
