"""Fixtures of the server's tests."""

import json

import anthropic
import jsonschema
import openai
import pytest
from e2e.conftest import binary, llama_cpp_source, run, seeing_model, shared_data  # noqa: F401

from scripted_model import cut, write_scripted_model
from served import Server
from tiny_gguf import Sizes, write_model


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"


SCRIPTS = {
    "plain": ["Hel", "lo, ", "wor", "ld", "!"],
    "think": ["<thi", "nk>", *cut("\nI could use <tool_call> or STOP.\n</think>\n\nFour. STOP here")],
    "calls": cut(f"Checking.\n{call('weather', city='Oslo')}\n{call('weather', city='Zürich')}"),
    "wrong": cut(call("weather", town=7)),
    "custom": cut(call("patch", input="*** a\n+b") + call("files__list")),
    "bytes": ["a", b"\xf0", b"\x9f", b"\x98", b"\x80", b"\xf0", b"\x9f", "b", b"\xff", b"\xe2"],
}


@pytest.fixture(scope="session")
def scripted_model(tmp_path_factory):
    return write_scripted_model(tmp_path_factory.mktemp("model") / "scripted.gguf", SCRIPTS)


@pytest.fixture(scope="session")
def random_model(tmp_path_factory):
    """A byte is a token. A prompt of 50,000 takes seconds."""
    return write_model(tmp_path_factory.mktemp("model") / "random.gguf", sizes=Sizes(context=1 << 17))


@pytest.fixture(scope="session")
def scripted(scripted_model):
    with Server(scripted_model, "-c", 8192, "-a", "reciter") as server:
        yield server


@pytest.fixture(scope="session")
def babbler(random_model):
    with Server(random_model, "--heartbeat", 1) as server:
        yield server


@pytest.fixture(scope="session")
def gpt(scripted):
    return openai.OpenAI(base_url=f"{scripted.url}/v1", api_key="undefined", max_retries=0)


@pytest.fixture(scope="session")
def claude(scripted):
    return anthropic.Anthropic(base_url=scripted.url, api_key="none", max_retries=0)


@pytest.fixture(scope="session")
def published_templates(shared_data):  # noqa: F811
    rows = map(json.loads, (shared_data / "chat-templates.jsonl").read_text().splitlines())
    return {row["model"]: row["chat_template"] for row in rows}


@pytest.fixture(scope="session")
def validate(shared_data):  # noqa: F811
    """validate(value, name) checks a value against that schema of OpenAI's."""

    def standard(schema):
        """The file mixes in OpenAPI 3.0's `nullable`."""
        if isinstance(schema, list):
            return [standard(item) for item in schema]
        if not isinstance(schema, dict):
            return schema
        fixed = {key: standard(value) for key, value in schema.items()}
        return {"anyOf": [fixed, {"type": "null"}]} if fixed.pop("nullable", False) is True else fixed

    components = standard(json.loads((shared_data / "openai" / "openapi.json").read_text())["components"])

    def check(value, name):
        schema = {"$ref": f"#/components/schemas/{name}", "components": components}
        jsonschema.Draft202012Validator(schema).validate(value)

    return check
