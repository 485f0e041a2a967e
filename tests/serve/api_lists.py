"""The names that requests may have, read from llama.cpp's README, OpenAI's schema and the two official clients."""

import importlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

hints_of = cache(get_type_hints)


@dataclass(frozen=True)
class ClientType:
    """An annotation of a client's parameters. Unions and lists are looked through."""

    annotation: Any

    def members(self) -> Iterator[tuple[str, "ClientType"]]:
        if is_typeddict(self.annotation):
            yield from ((name, ClientType(hint)) for name, hint in hints_of(self.annotation).items())
        elif get_origin(self.annotation) is not Literal:
            for argument in get_args(self.annotation):
                yield from ClientType(argument).members()

    def words(self) -> set[str]:
        arguments = get_args(self.annotation)
        if get_origin(self.annotation) is Literal:
            return set(arguments)
        return {word for argument in arguments for word in ClientType(argument).words()}


@dataclass(frozen=True)
class SchemaType:
    """The same for a schema of OpenAI's."""

    schema: dict[str, Any]
    components: dict[str, Any]

    def _forms(self) -> Iterator[dict[str, Any]]:
        yield self.schema
        inner = [form for key in ("anyOf", "oneOf", "allOf") for form in self.schema.get(key, [])]
        if "items" in self.schema:
            inner.append(self.schema["items"])
        if "$ref" in self.schema:
            inner.append(self.components[self.schema["$ref"].rpartition("/")[2]])
        for form in inner:
            yield from SchemaType(form, self.components)._forms()

    def members(self) -> Iterator[tuple[str, "SchemaType"]]:
        for form in self._forms():
            yield from ((name, SchemaType(each, self.components)) for name, each in form.get("properties", {}).items())

    def words(self) -> set[str]:
        return {word for form in self._forms() for word in form.get("enum", [])}


Type = ClientType | SchemaType


def client_type(path: str) -> ClientType:
    module, _, name = path.rpartition(".")
    return ClientType(getattr(importlib.import_module(module), name))


def follow(start: Type, path: str) -> list[Type]:
    """What a path such as "messages.content" leads to."""
    found = [start]
    for step in filter(None, path.split(".")):
        found = [member for each in found for name, member in each.members() if name == step]
    return found


def names_at(start: Type, path: str = "") -> set[str]:
    return {name for each in follow(start, path) for name, _ in each.members()}


def words_at(start: Type, path: str) -> set[str]:
    return {word for each in follow(start, path) for word in each.words()}


def readme_options(readme: str, path: str) -> set[str]:
    """The options in the section of llama-server's README about a route."""
    section = readme.split(f"### POST `{path}`", 1)[1].split("\n### ", 1)[0]
    return set(re.findall(r"^`(\w+)` ?:", section.split("**Response", 1)[0], re.MULTILINE))
