"""Pictures in the terminal: --image, /image and saved chats."""

import json
from pathlib import Path

import pytest

from tiny_projector import IMAGE_TOKENS, damaged_picture, data_url, picture

SAMPLE = Path(__file__).with_name("saved_chat_v2.json")


@pytest.fixture
def ask(run, seeing_model, tmp_path):
    """It runs in a folder that has cat.png, dog.jpg and bad.png."""
    for name, file in {"cat.png": picture(1), "dog.jpg": picture(2, "JPEG"), "bad.png": damaged_picture()}.items():
        (tmp_path / name).write_bytes(file)

    def run_seeing(*flags, **options):
        return run("-m", seeing_model, "-t", 1, "--temp", 0, "-n", 24, "--ignore-eos", *flags, cwd=tmp_path, **options)

    return run_seeing


def prompt_tokens(result):
    return int(result.stderr.split("prompt: ")[-1].split()[0])


@pytest.mark.parametrize("mode", [[], ["-no-cnv"]], ids=str)
def test_one_answer_sees_its_pictures(ask, tmp_path, mode):
    plain, cat, dog = (ask("-p", "What?", *mode, *flags) for flags in ([], ["--image", "cat.png"], ["--image=dog.jpg"]))
    assert len({plain.stdout, cat.stdout, dog.stdout}) == 3
    both = ask("-p", "What?", *mode, "--image", "cat.png,dog.jpg")
    assert prompt_tokens(both) == prompt_tokens(plain) + 2 * IMAGE_TOKENS
    assert ask("-p", "What?", *mode, "--image", "cat.png", "--image", "dog.jpg").stdout == both.stdout
    (tmp_path / "a,b.png").write_bytes(picture(1))
    assert ask("-p", "What?", *mode, "--image", "a,b.png").stdout == cat.stdout


def test_a_marker_places_a_picture_in_raw_text(ask):
    texts = ("ab", "<__media__>ab", "ab<__media__>")
    unmarked, first, last = (ask("-no-cnv", "-p", text, "--image", "cat.png").stdout for text in texts)
    assert unmarked == first != last


def test_a_chat_attaches_keeps_and_saves_pictures(ask, tmp_path):
    expected = ask("-p", "What?", "--image", "cat.png").stdout
    assert ask("-i", "--image", "cat.png", stdin="What?\n").stdout == expected
    chat = ask("-i", stdin="/image bad.png\n/image absent.png\n/image cat.png\nWhat?\nMore\n/stats\n/save a.json\n")
    assert chat.stdout.startswith(expected)
    assert "bad.png cannot be read as PNG" in chat.stderr and "cannot open absent.png" in chat.stderr
    assert int(chat.stderr.split(" cached")[0].split()[-1]) > IMAGE_TOKENS
    saved = json.loads((tmp_path / "a.json").read_text())
    assert saved["version"] == 2 and saved["messages"][0]["content"] == "What?"
    assert [message.get("images") for message in saved["messages"]] == [[data_url(picture(1))], None, None, None]

    ask("-i", stdin="/image cat.png\nWhat?\n/save b.json\n/clear\nHi\n/save text.json\n")
    (tmp_path / "cat.png").unlink()
    assert ask("-i", stdin="/load b.json\n/retry\n").stdout == expected
    assert json.loads((tmp_path / "text.json").read_text())["version"] == 1


def test_the_version_2_sample_loads_and_saves_unchanged(ask, tmp_path):
    ask("-i", stdin=f"/load {SAMPLE}\n/save copy.json\n")
    assert (tmp_path / "copy.json").read_bytes() == SAMPLE.read_bytes()


@pytest.mark.parametrize("images", [[data_url(damaged_picture())], ["cat.png"], "x", [1]], ids=range(4))
def test_a_saved_chat_with_a_bad_picture_is_not_loaded(ask, tmp_path, images):
    messages = [{"role": "user", "content": "a", "images": images}]
    (tmp_path / "a.json").write_text(json.dumps({"version": 2, "messages": messages}))
    result = ask("-i", stdin="/load a.json\nHi\n")
    assert "message 1" in result.stderr and result.stdout == ask("-p", "Hi").stdout


def test_pictures_that_do_not_fit_leave_with_their_message(ask):
    result = ask("-i", "-c", 64, stdin="/image cat.png\n" * 10 + "What?\nHi\n")
    assert "too long" in result.stderr and "10 pictures left out" in result.stderr and result.stdout


def test_a_text_only_model_says_so_at_once(ask):
    for mode in (["-p", "What?"], ["-i"]):
        assert "reads only text" in ask("--no-mmproj", "--image", "cat.png", *mode, status=1).stderr
    assert ask("--no-mmproj", "-i", stdin=f"/image cat.png\n/load {SAMPLE}\n").stderr.count("reads only text") == 2


def test_pictures_and_the_projector_are_never_written_to(ask, tmp_path, seeing_model):
    projector = seeing_model.with_name(f"mmproj-{seeing_model.name}").read_bytes()
    (tmp_path / "p.gguf").write_bytes(projector)
    for name in ("cat.png", "p.gguf"):
        result = ask("-p", "a", "--image", "cat.png", "--mmproj", "p.gguf", "--log-file", name, status=2)
        assert "is the input" in result.stderr
    assert ((tmp_path / "cat.png").read_bytes(), (tmp_path / "p.gguf").read_bytes()) == (picture(1), projector)
