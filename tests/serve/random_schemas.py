"""Random JSON schemas that strict mode accepts, and whose instances are short even if a model picks tokens blindly."""

import random
from typing import Any

Schema = dict[str, Any]

NAMES = ["id", "name", "n", "tags", "größe", "a b", 'say "hi"', "back\\slash", "名前", "x/y", ""]
CONSTANTS: list[Any] = [None, True, False, 0, -7, 2.5, "", "red", "réd", "a\nb", '"', "😀", [], [1, "x"], {"k": [None]}]
FORMATS = ["date", "time", "date-time", "duration", "uuid", "ipv4", "ipv6"]
# Each matches some text of 6 characters.
BOUNDED_PATTERNS = [
    r"^\d{3}-\d{2}$",
    r"^[A-Z][a-z]{1,8}$",
    r"^(cat|dog|ça){1,3}$",
    r"^#?[0-9a-f]{6}$",
    r'^["\\\n\t/]{2,6}$',
    r"^\w{1,4}\s\S{1,3}$",
    r"^[^\W\d]{2,7}$",
    r"^\D.{0,5}$",
    r"^(?=.*\d)(?!.*0)[a-c\d]{2,6}$",
]
OPEN_PATTERNS = [r"\d", r"^ab", r"[xyz]$", r"^[a-z]+(-[a-z]+)*$", r"^a|b$", r"^[^,]*,[^,]*$"]


def _string(rng: random.Random) -> Schema:
    longest = rng.randint(6, 16)
    lengths = {"minLength": rng.randint(0, 6), "maxLength": longest}
    options: list[Schema] = [
        lengths,
        {"maxLength": rng.randint(0, 20)},
        {"format": rng.choice(FORMATS)},
        {"format": rng.choice(["email", "hostname"]), "maxLength": longest},
        {"pattern": rng.choice(BOUNDED_PATTERNS)},
        {"pattern": rng.choice(BOUNDED_PATTERNS + OPEN_PATTERNS), **lengths},
    ]
    return {"type": "string", **rng.choice(options)}


def _number(rng: random.Random) -> Schema:
    schema: Schema = {"type": rng.choice(["integer", "number"])}
    low = rng.choice([0, 1, -30, rng.randint(-2000, 2000), round(rng.uniform(-50, 50), 3)])
    if rng.random() < 0.7:
        schema[rng.choice(["minimum", "exclusiveMinimum"])] = low
    if rng.random() < 0.7:
        schema[rng.choice(["maximum", "exclusiveMaximum"])] = low + rng.choice([30, 99.5, 12345])
    if rng.random() < 0.3:
        schema["multipleOf"] = rng.choice([2, 3, 7, 10, 0.5, 0.25])
    return schema


def _scalar(rng: random.Random) -> Schema:
    options: list[Schema] = [
        _string(rng),
        _string(rng),
        _number(rng),
        _number(rng),
        {"type": rng.choice(["boolean", "null", ["boolean", "null"]])},
        {**_string(rng), "type": ["string", "null"]},
        {"enum": rng.sample(CONSTANTS, rng.randint(1, 5))},
        {"const": rng.choice(CONSTANTS), "description": "An annotation"},
    ]
    return rng.choice(options)


def _array(rng: random.Random, depth: int, definitions: Schema) -> Schema:
    most = rng.randint(0, 3)
    schema: Schema = {"type": "array", "minItems": rng.randint(0, most), "maxItems": most}
    if rng.random() < 0.3:
        schema["prefixItems"] = [_scalar(rng) for _ in range(rng.randint(1, 2))]
    return {**schema, "items": _value(rng, depth - 1, definitions)}


def _object(rng: random.Random, depth: int, definitions: Schema) -> Schema:
    names = rng.sample(NAMES, rng.randint(0, 3))
    schema: Schema = {
        "type": "object",
        "properties": {name: _value(rng, depth - 1, definitions) for name in names},
        "required": [name for name in names if rng.random() < 0.7],
    }
    if rng.random() < 0.15:  # with room for two more, should the object get a tag
        limits = {"propertyNames": {"maxLength": 10}, "maxProperties": len(names) + 2}
        return {**schema, "additionalProperties": _scalar(rng), **limits}
    return {**schema, "additionalProperties": False} if rng.random() < 0.7 else schema


def _tagged(schema: Schema, tag: str) -> Schema:
    properties = {"kind": {"const": tag}, **schema["properties"]}
    return {**schema, "properties": properties, "required": ["kind", *schema["required"]]}


def _define(schema: Schema, definitions: Schema) -> Schema:
    name = f"D{len(definitions)}"
    definitions[name] = schema
    return {"$ref": f"#/$defs/{name}"}


def _value(rng: random.Random, depth: int, definitions: Schema) -> Schema:
    match rng.randrange(12) if depth > 0 else None:
        case 0 | 1:
            return _object(rng, depth, definitions)
        case 2 | 3:
            return _array(rng, depth, definitions)
        case 4:
            return {"anyOf": [_value(rng, depth - 1, definitions), rng.choice([{"type": "null"}, _scalar(rng)])]}
        case 5:
            return {"oneOf": [_tagged(_object(rng, depth, definitions), tag) for tag in ("a", "b")]}
        case 6:
            return _define(_value(rng, depth, definitions), definitions)
        case 7:
            return {"allOf": [_define(_number(rng), definitions), {"type": "integer"}]}
        case _:
            return _scalar(rng)


def random_schema(rng: random.Random) -> Schema:
    """Mostly an object, as clients send. Nothing is recursive, so that instances have a greatest size."""
    definitions: Schema = {}
    schema = _object(rng, 2, definitions) if rng.random() < 0.7 else _value(rng, 2, definitions)
    return {**schema, "$defs": definitions} if definitions else schema
