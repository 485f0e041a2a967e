"""LFM2 writes its calls in Python. Their arguments are what Python itself makes of them."""

import ast
import json
import random
import warnings

from real_templates import real_template
from scripted_model import cut, write_scripted_model
from served import Server

NUMBERS = "0 00 7 1_000 0x1F 0XfE 0o17 0b1_01 1. .5 01.5 1e3 1E-3 1.e+2 1_0.0_1 0e0 0xFFFFFFFFFFFFFFFFFFFF".split()
NUMBERS += [str(10**30)]
CHARACTERS = [
    "a",
    " ",
    "é",
    "😀",
    ")",
    "]",
    ",",
    "#",
    "=",
    "\t",
    r"\n",
    r"\\",
    r"\'",
    r"\"",
    r"\a",
    r"\v",
    r"\0",
    r"\101",
]
CHARACTERS += [r"\18", r"\x41", r"\xe9", r"\u00e9", r"\U0001F600", r"\ud83d\ude00", r"\d", r"\/", "\\\n"]
BY_HAND = ["(3, 4)", "(3)", "(3,)", "()", "set()", "{1}", "{'a', 'a'}", "{}", "-(1)", "- 1", "+0", "-0", "-0.0", "''"]
BY_HAND += ['""""""', "'''a'b''c\r\nd'''", "('a' # why\n \"b\")", "{'a': 1, 'b': 2, 'a': 3}", "{1: 2, None: 3, 2.5: 4}"]
# Python refuses these, or JSON has no such value.
BROKEN = ["1j", "1e999", "...", "x", "1 + 1", "--1", "-'a'", "-True", "012", "0x", "1__0", "f'a'", r"'\x4'", "[1 2]"]
BROKEN += ["[,]", "{1: 2, 3}", "{1, 2: 3}", "{(1,): 2}", "{1:}", "(1]", "set", "set(1)", "1 'a'", "'a' 1", "", "1, 2"]


def random_string(rng):
    quote = rng.choice(["'", '"', "'''", '"""'])
    others = ["'" if quote[0] == '"' else '"', *(["\n", quote[0] + " "] if len(quote) == 3 else [])]
    return (
        rng.choice(["", "", "r", "U"]) + quote + "".join(rng.choices(CHARACTERS + others, k=rng.randrange(5))) + quote
    )


def random_literal(rng, depth=0):
    kind = rng.choice(["number", "word", "string", "string", *(["[]", "()", "{}"] if depth < 3 else [])])
    if kind == "number":
        return rng.choice(["", "", "-", "+"]) + rng.choice(NUMBERS)
    if kind == "word":
        return rng.choice(["True", "False", "None"])
    if kind == "string":
        return " ".join(random_string(rng) for _ in range(rng.choice([1, 1, 2])))
    items = [random_literal(rng, depth + 1) for _ in range(rng.randrange(4))]
    if kind == "{}":
        items = [f"{random_string(rng)}: {item}" for item in items]
    return kind[0] + rng.choice([",", ", ", ",\n  "]).join(items) + rng.choice(["", ","] if items else [""]) + kind[1]


def as_python_reads(literal):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of unknown escapes
        return json.loads(json.dumps(ast.literal_eval(f"({literal}\n)"), default=list))


def is_json(text):
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def test_arguments_are_those_of_literal_eval(llama_cpp_source, tmp_path):
    rng = random.Random(1)
    literals = BY_HAND + NUMBERS + [random_literal(rng) for _ in range(150)]

    def script(values):
        return cut("".join(f"<|tool_call_start|>[put(v={value}, w=1)]<|tool_call_end|>" for value in values), 9)

    scripts = {"good": script(literals), "broken": script(BROKEN)}
    model = write_scripted_model(tmp_path / "model.gguf", scripts, real_template(llama_cpp_source, "LFM2.5-8B-A1B"))
    with Server(model, "-c", 4096) as server:

        def arguments(name):
            reply = server.chat(
                f"cue:{name};", tools=[{"type": "function", "function": {"name": "put"}}], temperature=0
            )
            return [call["function"]["arguments"] for call in reply["choices"][0]["message"]["tool_calls"]]

        for literal, text in zip(literals, arguments("good"), strict=True):
            # As text, 1 is not 1.0 or True.
            assert repr(json.loads(text)) == repr({"v": as_python_reads(literal), "w": 1}), literal
        for literal, text in zip(BROKEN, arguments("broken"), strict=True):
            assert not is_json(text), literal
