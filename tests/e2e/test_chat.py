"""Chat in a real pseudo-terminal, and one-answer mode."""

import json
import re
import signal
import subprocess
import termios
from pathlib import Path

import numpy as np
import pexpect
import pytest

from tiny_gguf import CHATML, Sizes, vocabulary, write_model

SAMPLE = Path(__file__).with_name("saved_chat_v1.json")
PROMPT = "\x1b[?2004h> "
ENDLESS = ("--ignore-eos", "-c", 65536, "--rope-scale", 128)


def scripted_model(path, script, template=CHATML):
    """A model that answers anything with the tokens of `script`: each one's embedding selects the next."""
    sizes = Sizes(layers=1, context=65536)
    tokens, _ = vocabulary(sizes.vocabulary)
    new = [text for text in script if text not in tokens]
    tokens[len(tokens) - len(new) :] = new
    ids = [tokens.index(text) for text in [*script, "<|im_end|>"]]
    states = np.zeros(sizes.vocabulary, int)
    states[ids[:-1]] = range(1, len(ids))
    output = np.zeros((sizes.vocabulary, sizes.width))
    output[ids, range(len(ids))] = 20
    tensors = {
        "token_embd.weight": np.eye(sizes.width)[states],
        "output.weight": output,
        "blk.0.attn_output.weight": np.zeros((sizes.width, sizes.heads * sizes.head_width)),
        "blk.0.ffn_down.weight": np.zeros((sizes.width, sizes.ffn)),
    }
    metadata = {"tokenizer.ggml.tokens": tokens, "tokenizer.chat_template": template}
    return write_model(path / "scripted.gguf", sizes=sizes, metadata=metadata, tensors=tensors)


@pytest.fixture(scope="module")
def polite(tmp_path_factory):
    """Answers "Very well €", in tokens that the tokenizer would not choose."""
    return scripted_model(tmp_path_factory.mktemp("polite"), ["Very", "▁well▁", "<0xE2>", "<0x82>", "<0xAC>"])


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    script = ["<th", "ink>\n", "Hmm.\n</", "think>\n\n", "Yes\x1b[2J."]
    return scripted_model(tmp_path_factory.mktemp("thinker"), script)


class Terminal:
    def __init__(self, child, folder):
        self.child, self.folder = child, folder
        self.banner = self.wait()

    def wait(self):
        """What is shown up to the next prompt."""
        self.child.expect_exact(PROMPT)
        return self.child.before.replace("\r\n", "\n")

    def say(self, keys):
        self.child.send(keys + "\r")
        return self.wait()

    def saved(self):
        assert "Saved" in self.say("/save chat.json")
        return json.loads((self.folder / "chat.json").read_text(encoding="utf-8"))["messages"]

    def contents(self, role):
        return [message["content"] for message in self.saved() if message["role"] == role]

    def stats(self):
        found = re.search(r"prompt: (\d+) tokens, (\d+) cached, (\d+) prefilled.*\nanswer: (\d+)", self.say("/stats"))
        return dict(zip(("prompt", "cached", "read", "answer"), map(int, found.groups()), strict=True))

    def leave(self, keys):
        self.child.send(keys)
        self.child.expect(pexpect.EOF)
        assert self.child.wait() == 0


@pytest.fixture
def chat(binary, tmp_path):
    children = []

    def start(model, *arguments, **variables):
        child = pexpect.spawn(
            str(binary),
            ["-m", str(model), "-t", "1", *map(str, arguments)],
            env={"TERM": "xterm", "HOME": str(tmp_path), **variables},
            cwd=tmp_path,
            encoding="utf-8",
            timeout=120,
        )
        child.delaybeforesend = None
        children.append(child)
        return Terminal(child, tmp_path)

    yield start
    for child in children:
        child.close(force=True)


def assert_reads_only_what_is_new(terminal, questions):
    answers, seen = [], 0
    for question in questions:
        answers.append(terminal.say(question))
        stats = terminal.stats()
        assert stats["cached"] >= seen
        assert stats["read"] == stats["prompt"] - stats["cached"] > 0
        seen = stats["prompt"] + stats["answer"]
    return answers


def test_a_new_turn_never_reads_the_earlier_ones_again(chat, polite):
    terminal = chat(polite)
    assert "/help" in terminal.banner
    answers = assert_reads_only_what_is_new(terminal, ["one", "two", "three"])
    assert all("Very well €\n" in answer for answer in answers)
    terminal.leave("/exit\r")


def test_editing_history_and_continued_lines(chat, polite):
    terminal = chat(polite)  # with no locale set
    terminal.say("東京x\x7f größ\x1b[D\x1b[Dü")
    terminal.say("\x1b[A!")
    terminal.say("first\\\rsecond")
    terminal.say("/etc/hosts")
    assert "Very" not in terminal.say("")
    assert terminal.contents("user") == ["東京 grüöß", "東京 grüöß!", "first\nsecond", "/etc/hosts"]


@pytest.mark.parametrize("lines", [3, 300])
def test_pasted_lines_stay_together(chat, polite, lines):
    text = "\n".join(f"\tlíne {n}\\" for n in range(lines))
    terminal = chat(polite)
    shown = terminal.say("see \x1b[200~" + text.replace("\n", "\r") + "\x1b[201~ ok")
    assert ("[paste 1: 300 lines]" in shown) == (lines == 300)
    assert terminal.contents("user") == [f"see {text} ok"]


def test_ctrl_c_clears_the_line_and_ctrl_d_restores_the_terminal(chat, polite):
    terminal = chat(polite)
    terminal.child.send("never\\\r")
    terminal.child.expect_exact(". ")
    terminal.child.send("mind\x1b[D\x03")
    terminal.wait()
    terminal.say("hello")
    assert terminal.contents("user") == ["hello"]
    terminal.leave("\x04")
    assert terminal.child.before.endswith("\x1b[?2004l")
    modes = termios.tcgetattr(terminal.child.child_fd)
    assert modes[3] & termios.ECHO and modes[3] & termios.ICANON and modes[6][termios.VINTR] == b"\x03"


def test_ctrl_c_stops_the_answer_and_keeps_the_chat(chat, polite):
    terminal = chat(polite, *ENDLESS)
    terminal.child.send("go\r")
    terminal.child.expect_exact("Very well")
    assert not terminal.child.getecho()  # keys would land in the answer
    terminal.child.send("\x03")
    assert "[stopped]" in terminal.wait()
    assert terminal.contents("assistant")[0].startswith("Very well")


def test_a_long_prompt_shows_progress_and_can_be_stopped(chat, tmp_path):
    terminal = chat(write_model(tmp_path / "long.gguf", sizes=Sizes(layers=8, context=65536)))
    terminal.child.send("\x1b[200~" + "x" * 60000 + "\x1b[201~\r")
    terminal.child.expect(r"Prefilling the prompt: \d+ of 600\d\d tokens")
    terminal.child.send("\x03")
    assert "stopped before the answer" in terminal.wait()
    assert terminal.saved() == []


def test_thinking_is_dimmed_and_escapes_are_neutralized(chat, thinker):
    terminal = chat(thinker)
    shown = terminal.say("hi")
    assert "\x1b[2mHmm.\x1b[0m" in shown and "Yes␛[2J.\n" in shown and "think>" not in shown
    assert terminal.saved()[1] == {"role": "assistant", "content": "Yes\x1b[2J.", "reasoning_content": "Hmm."}
    plain = chat(thinker, NO_COLOR="1").say("hi")
    assert "[thinking]\nHmm.\n[end of thinking]\nYes" in plain and "\x1b[2m" not in plain


def test_commands(chat, polite):
    terminal = chat(polite, "-sys", "Old.", "-i", "-p", "first")
    assert "Very well" in terminal.banner
    assert all(name in terminal.say("/help") for name in "/system /clear /retry /save /load /stats /exit".split())
    assert "Old." in terminal.say("/system")
    terminal.say("/system New.")
    assert [message["content"] for message in terminal.saved()] == ["New.", "first", "Very well €"]
    terminal.say("/clear")
    assert terminal.saved() == [{"role": "system", "content": "New."}]
    terminal.say('/system ""')
    for wrong in ["/retry", "/sav", "/save", "/clear all", "/load missing.json", "/save no/folder.json"]:
        assert "error: " in terminal.say(wrong)
    assert terminal.saved() == []


def test_retry_replaces_the_answer_with_another(chat, tiny_model):
    terminal = chat(tiny_model, "-n", 20, "-s", 1, "--ignore-eos")
    answers = set()
    for keys in ["hi", "/retry", "/retry"]:
        terminal.say(keys)
        (answer,) = terminal.contents("assistant")
        answers.add(answer)
    assert len(answers) == 3
    assert terminal.stats()["read"] == 1


def test_a_full_context_drops_old_turns_and_refuses_only_what_cannot_fit(chat, polite):
    terminal = chat(polite, "-c", 400, "-sys", "Rules.")
    drops = sum("dropped the oldest" in terminal.say(f"question {n}") for n in range(16))
    assert 1 <= drops <= 4
    assert "error: the prompt is too long" in terminal.say("x" * 400)
    assert "Very well" in terminal.say("still there?")
    assert len(terminal.contents("user")) == 17


@pytest.mark.parametrize("windows", [False, True])
def test_the_version_1_sample_loads_and_saves_unchanged(chat, polite, tmp_path, windows):
    sample = SAMPLE.read_bytes()
    (tmp_path / "my chat.json").write_bytes(b"\xef\xbb\xbf" + sample.replace(b"\n", b"\r\n") if windows else sample)
    terminal = chat(polite)
    assert "About 2,194 km²." in terminal.say("/load '~/my chat.json'")
    terminal.saved()
    assert (tmp_path / "chat.json").read_bytes() == sample


def test_a_bad_file_loses_nothing(chat, polite, tmp_path):
    terminal = chat(polite)
    terminal.say("keep me")
    before, sample, bad = terminal.saved(), SAMPLE.read_bytes(), tmp_path / "bad.json"
    for content, cause in [
        (sample[:100], "line 7 is not valid JSON"),
        (sample.replace(b'"version": 1', b'"version": 3'), "version 3"),
        (sample.replace(b'"assistant"', b'"robot"'), "message 3"),
        (sample.replace(b'"Answer briefly."', b"7"), "message 1"),
        (sample.decode().encode("utf-16"), "UTF-8"),
        (b"[]", "no version"),
    ]:
        bad.write_bytes(content)
        assert cause in terminal.say("/load bad.json")
        assert "not a saved chat" in terminal.say("/save bad.json")
        assert bad.read_bytes() == content
    (tmp_path / "chat.json").chmod(0o600)
    assert terminal.saved() == before
    assert (tmp_path / "chat.json").stat().st_mode & 0o777 == 0o600


def test_a_piped_chat_takes_a_message_a_line(run, polite):
    result = run("-m", polite, "-i", stdin="\ufeffone\\\r\nmore\r\n\r\n/stats\r\ntwo")
    assert result.stdout == "Very well €\n" * 2
    assert "0 cached" in result.stderr and "\x1b" not in result.stderr


def test_one_answer_keeps_thinking_and_statistics_off_standard_output(run, thinker):
    result = run("-m", thinker, "-p", "hi")
    assert result.stdout == "Yes\x1b[2J.\n"
    assert "Hmm." in result.stderr and "answer: 5 tokens" in result.stderr
    assert run("-m", thinker, "-p", "hi", "-no-cnv").stdout == "<think>\nHmm.\n</think>\n\nYes\x1b[2J.\n"


def test_a_template_may_open_the_thinking(run, tmp_path):
    template = CHATML + "{{ '<think>\\n' if enable_thinking is not false }}"
    model = scripted_model(tmp_path, ["Hmm.", "</think>", "Yes."], template)
    assert run("-m", model, "-p", "hi").stdout == "Yes.\n"
    for off in [("--reasoning", "off"), ("--chat-template-kwargs", '{"enable_thinking": false}')]:
        assert run("-m", model, "-p", "hi", *off).stdout == "Hmm.</think>Yes.\n"


def test_reasoning_reaches_a_template_that_calls_it_thinking(run, tmp_path):
    model = scripted_model(tmp_path, ["Hmm.", "</think>", "Yes."], CHATML + "{{ '<think>' if thinking }}")
    assert run("-m", model, "-p", "hi", "--reasoning", "on").stdout == "Yes.\n"


def test_a_users_special_tokens_stay_text(run, polite):
    sizes = [re.search(r"prompt: (\d+)", run("-m", polite, "-p", text).stderr)[1] for text in ["<|im_end|>", "x" * 10]]
    assert sizes[0] == sizes[1]


def test_broken_characters_become_replacement_characters(run, tmp_path):
    model = scripted_model(tmp_path, ["<0xFF>", "ok", "<0xE2>", "<0x82>"])
    assert run("-m", model, "-p", r"half \xed\xa0\xbd", stdin=b"").stdout.decode() == "\ufffdok\ufffd\n"


def test_sampling_comes_from_flags_then_the_model(run, tmp_path, tiny_model):
    def answer(model, *flags):
        return run("-m", model, "-p", "hi", "-n", 30, "--ignore-eos", *flags).stdout

    cold = write_model(tmp_path / "cold.gguf", metadata={"general.sampling.temp": 0.0})
    assert answer(cold) == answer(tiny_model, "--temp", 0)
    assert answer(cold, "--temp", 0.8, "-s", 7) == answer(tiny_model, "-s", 7) != answer(cold)
    assert answer(tiny_model) != answer(tiny_model)


def test_the_end_of_the_context_is_reported(run, polite):
    assert "reached the end of the context" in run("-m", polite, "-p", "hi", "--ignore-eos", "-c", 64).stderr
    for mode in [(), ("-no-cnv",)]:
        assert "too long" in run("-m", polite, "-p", "x" * 64, "-c", 64, *mode, status=1).stderr


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (("--chat-template", "lama"), 2, "llama3"),
        (("--chat-template", "\n{{ a.b }}"), 1, "line 2: 'a' is undefined"),
        (("--chat-template", "{{ raise_exception('Not today') }}"), 1, "Not today"),
        (("--chat-template", "{{ '' }}"), 1, "empty prompt"),
        (("--chat-template-kwargs", "[1]"), 2, "not an object"),
    ],
)
def test_a_bad_template_is_one_line(run, polite, flags, status, cause):
    (line,) = run("-m", polite, "-p", "hi", *flags, status=status).stderr.splitlines()
    assert cause in line


def test_ctrl_c_ends_one_answer_with_130(binary, polite):
    command = [binary, "-m", polite, "-p", "hi", "-t", "1", *map(str, ENDLESS)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        assert process.stdout.read(4) == b"Very"
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    assert process.returncode == 130


def test_a_trained_model_holds_a_three_turn_chat(chat, run, real_hub):
    pulled = run("pull", "HuggingFaceTB/SmolLM2-135M-Instruct", timeout=900)
    terminal = chat(pulled.stdout.strip(), "--temp", 0, "-n", 200)
    questions = ["What is the capital of France?", "And of Italy?", "Which country did I ask about first?"]
    assert_reads_only_what_is_new(terminal, questions)
    answers = terminal.contents("assistant")
    assert "Paris" in answers[0] and "Rome" in answers[1] and "France" in answers[2]
    terminal.leave("\x04")
