"""Every flag and variable of llama.cpp's common/arg.cpp is honoured, harmless, or refused by name."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from served import Server

GREEDY = ["--temp", 0, "-n", 12, "--ignore-eos"]


@dataclass
class Flag:
    names: list[str]
    negations: list[str]
    values: list[str]  # to try it with: one, or none for a switch
    variable: str | None


@pytest.fixture(scope="module")
def their_flags(llama_cpp_source):
    source = re.sub(r"^\s*//.*", "", (llama_cpp_source / "common" / "arg.cpp").read_text(), flags=re.MULTILINE)
    flags = []
    for definition in source.split("add_opt(common_arg(")[1:]:
        lists = re.match(r"\s*\{([^}]*)\},\s*(?:\{([^}]*)\})?", definition)
        handler = re.search(r"\[&?\]\(common_params[^)]*\)", definition)[0]
        variable = re.search(r'set_env\("(LLAMA_\w+)"', definition)
        names, negations = (re.findall(r'"([^"]+)"', each or "") for each in lists.groups())
        value = "on" if '"[on|off' in definition else "7"
        takes_value = "," in handler and "bool" not in handler
        flags.append(Flag(names, negations, [value] * takes_value, variable and variable[1]))
    assert len(flags) > 300
    assert {flag.variable for flag in flags} >= set(re.findall(r'set_env\("(LLAMA_\w+)"', source))
    return flags


@pytest.fixture(scope="module")
def fate(run):
    """What the server makes of it. Once the flags are read, it fails for want of a model."""

    def fate_of(*arguments, env=None):
        error = run("--serve", "-m", "", *arguments, env=env, status=None).stderr
        for sign, name in [
            (r" is not implemented: \S", "refused"),
            (" cannot be ", "checked"),
            (" is only for ", "elsewhere"),
        ]:
            if re.search(sign, error):
                assert [*arguments, *(env or {})][0] in error
                return name
        assert not re.search("unknown|unexpected argument|needs a value", error), error
        return "accepted"

    return fate_of


def test_every_flag_has_a_fate(their_flags, fate):
    values = {name: flag.values for flag in their_flags for name in flag.names + flag.negations}
    with ThreadPoolExecutor(4) as pool:
        fates = dict(zip(values, pool.map(lambda name: fate(name, *values[name]), values), strict=True))
    for flag in their_flags:
        for names in (flag.names, flag.negations):
            # Our --shard is a batch's flag, and llama.cpp has --audio and --video as other names of --image.
            assert len({fates[name] for name in names if name not in ("--shard", "--image")}) <= 1, names
    assert [fates[name] for name in ("--mmproj-url", "-ngl", "--top-p", "--ids")] == [
        "refused",
        "accepted",
        "checked",
        "elsewhere",
    ]


def test_every_variable_has_its_flags_fate(their_flags, fate):
    def check(flag):
        if flag.values:
            value = flag.values[0].replace("7", "x")  # that a flag of numbers refuses it shows that it was read
            assert fate(env={flag.variable: value}) == fate(flag.names[0], value), flag
        else:
            assert fate(env={flag.variable: "enabled"}) == fate(flag.names[0]), flag
            off = fate(flag.negations[0]) if flag.negations else "accepted"
            assert fate(env={flag.variable: 0}) == off, flag
            if flag.negations:
                assert fate(env={flag.variable.replace("ARG_", "ARG_NO_"): 1}) == off, flag

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, [flag for flag in their_flags if flag.variable]))


def test_flags_that_are_harmless_or_off_change_no_answer(run, tiny_model):
    flags = (
        "--jinja --color --no-webui --log-timestamps --cache-prompt --ctx-checkpoints 8 --color on -ngl 99 -fa on "
        "--mirostat 0 --mirostat-lr 0.1 --dry-multiplier 0.0 --keep 0 --top-nsigma 0 --typical=1.0 --no-context-shift "
        "--xtc-probability 0 --reasoning-effort high -ctk bf16 --color"
    )
    command = ["-m", tiny_model, *GREEDY, "-p", "one"]
    off = {"LLAMA_ARG_CONTEXT_SHIFT": 0, "LLAMA_ARG_GRP_ATTN_N": 1, "LLAMA_ARG_NO_MMAP": 1, "LLAMA_ARG_MMPROJ": ""}
    assert run(*command, *flags.split(), env=off).stdout == run(*command).stdout


def test_a_variable_is_honoured_and_its_flag_wins(run, tiny_model):
    def settings(*flags):
        env = {"LLAMA_ARG_TEMPERATURE": 0.25, "LLAMA_ARG_TOP_P": 0.5, "LLAMA_ARG_MIN_P": 0.125}
        return run("-m", tiny_model, "-p", "a", "-n", 1, "-v", *flags, env=env).stderr

    assert "temp 0.25, top-k 40, top-p 0.5, min-p 0.125" in settings()
    assert "temp 2, top-k 40, top-p 0.5" in settings("--temperature", 2)


def test_variables_are_refused_where_they_would_matter(run, tiny_model):
    tls = {"LLAMA_ARG_SSL_KEY_FILE": "key.pem"}
    assert "LLAMA_ARG_SSL_KEY_FILE is not implemented" in run("-m", "m", "--serve", env=tls, status=2).stderr
    run("tokenize", "-m", tiny_model, "-p", "a", env=tls | {"LLAMA_ARG_PORT": 1, "LLAMA_ARG_NO_WEBUI": 1})
    error = run("-m", "m", "--serve", env={"LLAMA_ARG_API_KEY": "secret"}, status=2).stderr
    assert "unknown variable LLAMA_ARG_API_KEY" in error and "secret" not in error


def test_the_servers_variables(tiny_model, tmp_path):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbfone \r\n# two\r\nthree\rfour")
    log = tmp_path / "log"
    env = {"LLAMA_ARG_API_KEY_FILE": tmp_path / "keys", "LLAMA_ARG_NO_WEBUI": "1", "LLAMA_ARG_LOG_FILE": log}
    with Server(tiny_model, "--log-timestamps", env=env) as server:

        def status(key, path="/v1/models"):
            return server.http.get(path, headers={"Authorization": f"Bearer {key}"}).status_code

        assert [status(key) for key in ("one", "# two", "three", "four", "five")] == [200, 401, 200, 200, 401]
        assert status("one", "/") == 404
    assert log.read_text() == "".join(server.log)
    assert all(re.match(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ \S", line) for line in server.log)


def test_an_empty_variable_for_the_key_file_starts_no_open_server(run, tiny_model):
    result = run("-m", tiny_model, "--serve", "--port", 0, env={"LLAMA_ARG_API_KEY_FILE": ""}, status=2, timeout=20)
    assert "LLAMA_ARG_API_KEY_FILE is empty" in result.stderr


def test_reasoning_flags_reach_the_template(run, tiny_model, tmp_path):
    (tmp_path / "in.txt").write_text("a")
    template = "[{{ reasoning_effort }} {{ preserve_thinking }} {{ clear_thinking }}]{{ messages[-1].content }}"

    def prompt(*flags):
        trial = ["--batch", tmp_path / "in.txt", "--limit", 1, "-n", 1, "--chat-template", template]
        return re.search(r"\[(.*)\]a", run("-m", tiny_model, *trial, *flags).stderr)[1]

    assert prompt("--reasoning-effort", "default") == "  "
    assert prompt("--reasoning-effort", "low", "--reasoning-preserve") == "low True False"
    assert prompt("--no-reasoning-preserve") == " False True"
