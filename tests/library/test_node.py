"""The WebAssembly package under Node, against the native library."""

import json
import os
import subprocess
import unicodedata

import numpy as np
import pytest
from binding import BUILD, ROOT, Model

from tiny_gguf import Sizes, write_hybrid, write_model

PACKAGE = BUILD / "wasm"
TOKENS = [5 + number * 7 % 250 for number in range(300)]  # past a turbo cache's first block


def node(*arguments, **options):
    return subprocess.run(["node", *map(str, arguments)], capture_output=True, text=True, timeout=120, **options)


def evaluate(path, options, expression):
    """The value of a JavaScript expression about `model`."""
    script = f"""import {{ load }} from "{(PACKAGE / "index.mjs").as_uri()}";
        const model = await load({json.dumps(str(path))}, {json.dumps(options)});
        console.log(JSON.stringify({expression}, (_, v) => ArrayBuffer.isView(v) ? [...v] : v));"""
    path.with_name("script.mjs").write_text(script)
    result = node(path.with_name("script.mjs"))
    assert result.returncode == 0 and not result.stderr, result.stderr
    return json.loads(result.stdout)


def worst_divergence(path, **options):
    lengths = [1, 2, 70, 299, 300]
    theirs = evaluate(path, options | {"threads": 2}, f"{lengths}.map((n) => model.logits({TOKENS}.slice(0, n)))")
    native = Model(path, **options)
    ours = [native.logits(TOKENS[:length]) for length in lengths]
    p, q = (logits - np.logaddexp.reduce(logits, 1, keepdims=True) for logits in np.array([ours, theirs], float))
    return (np.exp(p) * (p - q)).sum(1).max()


@pytest.mark.parametrize(
    ("kind", "tensor_type", "options"),
    [
        ("dense", "F16", {}),
        ("dense", "Q4_0", {"cache_type_k": "turbo3", "cache_type_v": "turbo3"}),
        ("dense", "Q8_0", {"repack": False, "cache_type_k": "q8_0", "cache_type_v": "q8_0"}),
        ("experts", "F32", {}),
        ("hybrid", None, {}),
    ],
)
def test_logits_are_the_native_ones(tmp_path, kind, tensor_type, options):
    path = tmp_path / "model.gguf"
    if kind == "hybrid":
        write_hybrid(path)
    else:
        experts = {"experts": 8, "experts_used": 2} if kind == "experts" else {}
        path = write_model(path, "llama", Sizes(width=256, **experts), tensor_type, shard_tensors=9)
    assert worst_divergence(path, **options) < 0.005


def test_masks_are_the_native_ones(calibrated):
    path, calibration = calibrated
    masked = {"sparsity": 0.3, "calibration": str(calibration)}
    assert worst_divergence(path, **masked) < 0.005
    logits = f"model.logits({TOKENS})"
    assert evaluate(path, masked, logits) != evaluate(path, {}, logits)


def test_tokens_and_vectors_are_the_native_ones(encoder):
    texts, native = ["Zürich 😀", "b <|im_end|>"], Model(encoder)
    script = f"[model.embed({texts}), model.tokenize({texts}[0]), model.tokenize({texts}[1], {{special: true}})]"
    vectors, *tokens = evaluate(encoder, {}, script)
    np.testing.assert_allclose(vectors, native.embed(texts), atol=1e-3)
    assert tokens == [native.tokenize(texts[0]), native.tokenize(texts[1], special=True)]


def test_letters_have_the_native_cases_and_kinds(random_model):
    text = "École ǅ Ωμέγα Привет ÄÖÜ\u00a0"
    template = "{% set t = messages[0].content %}{{ t.upper() }}{{ t.lower() }}{{ t.strip() }}{{ [t] }}"
    schema = {"type": "string", "pattern": r"^\p{Lu}{2}\p{Nd}\p{Sm}$"}
    asked = {"messages": [{"role": "user", "content": text}], "temperature": 0, "logprobs": True, "json_schema": schema}
    theirs = evaluate(random_model, {"chat_template": template}, f"await model.chat({json.dumps(asked)}).reply()")
    chat = Model(random_model, chat_template=template).chat(**asked)
    chat.run()
    first = [reply["choices"][0]["logprobs"]["content"][1]["logprob"] for reply in (theirs, chat.reply())]
    assert theirs["usage"]["prompt_tokens"] == chat.reply()["usage"]["prompt_tokens"]
    assert first[0] == pytest.approx(first[1], abs=0.01)
    kinds = map(unicodedata.category, json.loads(theirs["choices"][0]["message"]["content"]))
    assert list(kinds) == ["Lu", "Lu", "Nd", "Sm"]


def test_text_is_composed_as_in_nfc(tmp_path):
    path = write_model(tmp_path / "model.gguf", metadata={"tokenizer.ggml.normalizer.nfc": True})
    text = "e\u0301 \u1112\u1161\u11ab a\u0301\u0323 \U0001d160"
    plain = Model(write_model(tmp_path / "plain.gguf"))
    expected = plain.tokenize(unicodedata.normalize("NFC", text))
    assert evaluate(path, {}, f"model.tokenize({json.dumps(text)})") == expected != plain.tokenize(text)


def test_the_api(scripted_model, random_model):
    paths = {"PACKAGE": (PACKAGE / "index.mjs").as_uri(), "SCRIPTED": str(scripted_model), "RANDOM": str(random_model)}
    result = node("--test", ROOT / "tests/library/api.test.mjs", env=os.environ | paths)
    assert result.returncode == 0, result.stdout


def test_the_command_line(scripted_model, random_model, run):
    cli = PACKAGE / "cli.mjs"
    thought = node(cli, "-m", scripted_model, "-f", "-", input="cue:think;")
    assert (thought.stdout, thought.stderr) == ("Four. STOP here\n", "I could use <tool_call> or STOP.")
    flags = [
        "-m",
        random_model,
        "-sys",
        "Be brief.",
        "-p",
        "Hi",
        "-n",
        12,
        "--temp=0",
        "--grammar",
        "root ::= [a-z]{12}",
    ]
    assert node(cli, *flags, "-t", 1, "-c", 256).stdout == run(*flags).stdout
    for wrong, status in [(["--nope"], 2), (["-n", "x"], 2), (["-n"], 2), (["-ctk", "q1"], 1), (["-m", ROOT], 1)]:
        result = node(cli, *flags, *wrong)
        assert result.returncode == status and result.stderr.startswith("error: ") and result.stderr.count("\n") == 1


def test_what_cannot_fit_is_refused_with_the_limit(tmp_path):
    with open(tmp_path / "large.gguf", "wb") as large:
        large.truncate(5 << 30)
    refusal = node(PACKAGE / "cli.mjs", "-m", large.name, "-p", "Hi").stderr
    assert "5.00 GiB, and the limit in WebAssembly's memory is 3.50 GiB" in refusal
    long = write_model(tmp_path / "long.gguf", sizes=Sizes(context=1 << 24))
    refusal = node(PACKAGE / "cli.mjs", "-m", long, "-p", "Hi", "-c", 1 << 24).stderr
    assert "needs 8.00 GiB of memory and 3.50 GiB is available" in refusal


def test_the_package_is_small_and_runs_elsewhere(tmp_path, scripted_model):
    assert (PACKAGE / "engine.wasm").stat().st_size + (PACKAGE / "engine.mjs").stat().st_size < 2_000_000
    (tmp_path / "package.json").write_text("{}")
    (tmp_path / "use.mjs").write_text(
        """import { load } from "inference-x";
        for await (const { text } of (await load(process.argv[2])).chat("Hi")) console.log(text);"""
    )

    def npm(*arguments):
        command = ["npm", "--offline", "--no-audit", "--silent", "--cache", tmp_path / "cache", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    npm("install", tmp_path / npm("pack", PACKAGE))
    assert node("use.mjs", scripted_model, cwd=tmp_path).stdout.replace("\n", "") == "Hello, world!"
    assert npm("exec", "--", "inference-x-wasm", "-m", scripted_model, "-p", "Hi") == "Hello, world!"
