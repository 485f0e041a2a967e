"""The shared library, against the server, and its examples."""

import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from binding import BUILD, CANCELLED, DONE, FAILED, ROOT, RUNNING, Model, OnPart, ix

from served import Server
from tiny_projector import damaged_picture, image_part, picture, write_projector

SDK = BUILD / "sdk"
ENDLESS = {"ignore_eos": True, "max_tokens": 100_000}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}


def output_of(*command, **options):
    env = os.environ | {"PKG_CONFIG_PATH": str(SDK / "lib/pkgconfig"), "LD_LIBRARY_PATH": str(SDK / "lib")}
    return subprocess.check_output(command, text=True, env=env, **options)


def test_exports_the_header_and_nothing_else(run):
    declared = re.findall(r"^(?!typedef)\w.* (ix_\w+)\(", (SDK / "include/inference-x.h").read_text(), re.MULTILINE)
    exported = output_of("nm", "-D", "--defined-only", "--just-symbols", SDK / "lib/libinference-x.so").split()
    assert sorted(exported) == sorted(declared)
    version = output_of("pkg-config", "--modversion", "inference-x").strip()
    assert ix.ix_version().decode() == version and version in run("--version").stdout


@pytest.mark.parametrize("language", ["c", "rs", "py"])
def test_the_examples_answer(language, scripted_model, tmp_path):
    source, program = ROOT / f"examples/library/chat.{language}", [tmp_path / "chat"]
    flags = output_of("pkg-config", "--libs", *["--cflags"] * (language == "c"), "inference-x").split()
    if language == "c":
        output_of("cc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", source, *flags, "-o", *program)
    elif language == "rs":
        output_of("rustc", "--edition", "2021", "-Dwarnings", source, *flags, "-o", *program)
    else:
        program = [sys.executable, source]
    assert output_of(*program, scripted_model) == "Hello, world!\n"
    with pytest.raises(subprocess.CalledProcessError) as failure:
        output_of(*program, tmp_path / "absent.gguf", stderr=subprocess.PIPE)
    assert failure.value.returncode == 1 and "error: cannot open" in failure.value.stderr


def test_sees_images_as_the_server_does(seeing_model, tmp_path):
    def request(file):
        return {
            "messages": [{"role": "user", "content": [image_part(file)]}],
            "max_tokens": 4,
            "logprobs": True,
            "seed": 1,
        }

    def logprobs(file, **options):
        chat = Model(seeing_model, **options).chat(**request(file))
        assert chat.run() == DONE
        return chat.reply()["choices"][0]["logprobs"]

    with Server(seeing_model) as server:
        expected = server.post("/v1/chat/completions", **request(picture(1)))["choices"][0]["logprobs"]
    assert logprobs(picture(1)) == expected != logprobs(picture(2))
    assert logprobs(picture(1), mmproj=str(write_projector(tmp_path / "other.gguf", 1))) != expected
    with pytest.raises(RuntimeError, match="reads only text"):
        logprobs(picture(1), mmproj_auto=False)
    with pytest.raises(RuntimeError, match="cannot be read as PNG"):
        logprobs(damaged_picture())


def test_streams_thinking_calls_and_whole_characters(scripted_model):
    model = Model(scripted_model)
    thought, calls, broken = (
        model.chat("cue:think;"),
        model.chat("cue:calls;", tools=[WEATHER]),
        model.chat("cue:bytes;"),
    )
    assert [chat.run() for chat in (thought, calls, broken)] == [DONE] * 3
    assert (thought.joined("thinking"), thought.joined()) == ("I could use <tool_call> or STOP.", "Four. STOP here")
    called = [call["function"] for call in calls.reply()["choices"][0]["message"]["tool_calls"]]
    assert calls.joined("call") == "weatherweather"
    assert calls.joined("arguments") == "".join(call["arguments"] for call in called)
    assert broken.joined().startswith("a😀�b")


def test_agrees_with_the_server(random_model):
    model, text = Model(random_model), "héllo\0<|im_end|>"
    with Server(random_model) as server:
        chat = model.chat(text, seed=3, max_tokens=40)
        chat.run()
        assert chat.reply()["choices"] == server.chat(text, seed=3, max_tokens=40)["choices"]
        assert chat.joined() == chat.reply()["choices"][0]["message"]["content"]
        tokens = model.tokenize(text, special=True)
        assert tokens == server.post("/tokenize", content=text, add_special=True)["tokens"]
        assert len(model.tokenize(text)) > len(tokens)
        asked = {"prompt": tokens, "max_tokens": 1, "temperature": 0, "logprobs": 1}
        raw = model.chat(**asked)
        raw.run()
        assert raw.reply()["choices"] == server.post("/v1/completions", **asked)["choices"]
    logits = model.logits(tokens)
    best = raw.reply()["choices"][0]["logprobs"]["token_logprobs"][0]
    assert logits.max() - np.logaddexp.reduce(logits) == pytest.approx(best, abs=1e-4)


def test_embeds_as_the_server_does(encoder):
    texts = [f"text {number}" for number in range(2100)]  # more than one request holds
    vectors = Model(encoder).embed(texts)
    with Server(encoder) as server:
        theirs = [row["embedding"] for row in server.post("/v1/embeddings", input=texts[::700] + texts[-1:])["data"]]
    np.testing.assert_allclose([*vectors[::700], vectors[-1]], theirs, atol=1e-6)


def test_threads_share_steps_and_get_their_own_answers(random_model):
    model = Model(random_model, threads=2)

    def answer(seed):
        chat = model.chat(f"question {seed}", seed=seed, max_tokens=60, ignore_eos=True)
        assert chat.run() == DONE
        return chat.joined(), model.logits([seed + 1]).tolist()

    alone = [answer(seed) for seed in range(8)]
    endless = model.chat("go on", **ENDLESS)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(answer, range(8))) == alone
    assert endless.run(1) == RUNNING and endless.joined()  # so they did not wait for it


def test_cancels_from_the_callback_or_another_thread(random_model):
    model = Model(random_model, parallel=1)
    first = model.chat("one", **ENDLESS)
    assert first.run(after_part=first.cancel) == CANCELLED and len(first.parts) == 1
    second, has_begun = model.chat("two", **ENDLESS), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        state = pool.submit(second.run, after_part=has_begun.set)
        assert has_begun.wait(60)
        second.cancel()
        assert state.result(60) == CANCELLED
    assert model.chat("the place is free again", max_tokens=2).run() == DONE


def test_a_chat_outlives_its_model_and_tells_its_progress(random_model):
    chat = Model(random_model, batch=64).chat("x" * 300, max_tokens=3, ignore_eos=True)
    assert chat.run() == DONE and chat.reply()["usage"]["completion_tokens"] == 3
    assert ("progress", f"128/{chat.reply()['usage']['prompt_tokens']}") in chat.parts


def test_a_reply_can_be_read_before_the_prompt_is_scored(random_model):
    chat = Model(random_model).chat(prompt="a b c", echo=True, logprobs=1, max_tokens=1)
    assert chat.reply()["choices"][0]["logprobs"]["token_logprobs"] == [None]
    assert chat.run() == DONE and len(chat.reply()["choices"][0]["logprobs"]["tokens"]) > 5


def test_options_reach_the_engine(calibrated):
    path, calibration = calibrated
    tokens = [5 + number % 200 for number in range(300)]
    plain = Model(path).logits(tokens)
    assert (Model(path, repack=False, batch=7).logits(tokens) == plain).all()
    for options in [{"cache_type_k": "turbo3"}, {"sparsity": 0.3}, {"sparsity": 0.3, "calibration": str(calibration)}]:
        assert 0 < np.abs(Model(path, **options).logits(tokens) - plain).mean() < 0.5
    model = Model(path, context=100)
    assert ix.ix_context_size(model.handle) == 100


@pytest.mark.parametrize(
    ("work", "reason"),
    [
        (lambda path: Model(ROOT / "README.md"), "is not a GGUF file"),
        (lambda path: Model(path, contxt=5), "contxt.* is no option"),
        (lambda path: Model(path, cache_type_k="q1"), "must be one of f16"),
        (lambda path: Model(path, ram=1000), "the model needs"),
        (lambda path: Model(path, sparsity=0.3), "cannot be masked"),
        (lambda path: Model(path).chat(), "messages"),
        (lambda path: Model(path).chat("x" * 600), "prompt is too long"),
        (lambda path: Model(path).embed(["a"]), "this is a chat model"),
        (lambda path: Model(path).logits([288]), "token"),
        (lambda path: Model(path).logits([]), "empty|NULL"),
        (lambda path: Model(path).logits([1] * 600), "600"),
    ],
)
def test_a_failure_has_a_reason(tiny_model, work, reason):
    with pytest.raises(RuntimeError, match=reason):
        work(tiny_model)


def test_null_and_bad_json_are_failures_of_this_thread(tiny_model):
    model = Model(tiny_model)
    assert ix.ix_load(bytes(tiny_model), b"{") is None and ix.ix_chat_start(model.handle, b"\xff") is None
    assert ix.ix_chat_start(None, b"{}") is None and ix.ix_chat_reply(None) is None
    assert ix.ix_chat_run(None, 0, OnPart(), None) == ix.ix_tokenize(model.handle, None, 1, 0, None, 0) == FAILED
    assert ix.ix_error() == b"the text is NULL"
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(ix.ix_error).result() == b""
