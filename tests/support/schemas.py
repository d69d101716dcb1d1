"""Generated JSON Schemas, valid and not, and OpenVINO GenAI's verdict on one."""

import json

_NAMES = ["a", "b", "name", "x y", 'q"r', "é", "a\\b", "line\n", "", "🧦", "$ref", "type"]
_VALUES = [*_NAMES, 0, -1, 1.5, 1e300, 2**70, True, None, [], [1, "a"], {}, {"a": "\0"}, "\x7f"]
_NUMBERS = [0, 1, 2, 3, 7, -5, 100, 0.5, 2.0, -0.25, 5000, 100_000, 2**31, 2**63, 1e308, True]
_WORDS = r"""a B 7 _ - . / @ \d \w \s \D \W \S \. \\ \- \/ \n [a-z] [^0-9] [A-Za-z_-] [\w.] [\s\S]
( ) (a|b) (?:ab) | * + ? {2} {0} {1,3} {0,2} {2,} {3,1} *? ^ $ \b \p{L} (?=a) (?!b) (?<=a) \1 (?i)
\u00e9 é [] [^] [z-a] \x41 { } ] (?P<n>a) () \ [\D] [\-a] [a\]] [$|] " ' # [^\s] [^\w\d] [+-]"""
_PIECES = [*_WORDS.split(), " "]
_TYPES = ["string", "integer", "number", "boolean", "null", "array", "object"]
_REFERENCES = ["#", *["#/$defs/a", "#/$defs/b"] * 4, "#/$defs/x%20y", "#/properties/a", "#/no"]
_REFERENCES += ["https://example.com/s.json", "#anchor", ""]
_FORMATS = ["email", "date", "date-time", "time", "uuid", "uri", "ipv4", "duration", "unheard"]


def generated(random):
    schema = _schema(random, 0)
    if isinstance(schema, dict) and "$ref" in json.dumps(schema):
        schema["$defs"] = {name: _schema(random, 2) for name in ("a", "b", "x y")}
    return schema


def _schema(random, depth):
    pick = random.choice
    if depth and random.random() < 0.06:
        return pick([True, False, {}])

    def some(make, fewest=1):
        return [make() for _ in range(random.randint(fewest * (random.random() > 0.02), 3))]

    def inner():
        return _schema(random, depth + 1)

    def numbers(names):
        return dict.fromkeys(names.split(), lambda: pick(_NUMBERS[: pick([5, len(_NUMBERS)])]))

    def pattern():
        return (
            pick(["", "^"]) + "".join(some(lambda: pick(_PIECES)) * pick([1, 2])) + pick(["", "$"])
        )

    bounds = numbers("minimum maximum exclusiveMinimum exclusiveMaximum multipleOf")
    by_type = {
        "string": numbers("minLength maxLength")
        | {"pattern": pattern, "format": lambda: pick(_FORMATS)},
        "integer": bounds,
        "number": bounds,
        "array": numbers("minItems maxItems minContains")
        | dict.fromkeys(("items", "contains", "unevaluatedItems"), inner)
        | {"prefixItems": lambda: some(inner), "uniqueItems": lambda: True},
        "object": numbers("minProperties maxProperties")
        | dict.fromkeys(("additionalProperties", "propertyNames", "unevaluatedProperties"), inner)
        | {"properties": lambda: dict(some(lambda: (pick(_NAMES), inner()), 0))}
        | {"patternProperties": lambda: {pattern(): inner()}}
        | {"required": lambda: some(lambda: pick(_NAMES), 0)},
    }
    anywhere = dict.fromkeys(("anyOf", "oneOf", "allOf"), lambda: some(inner)) | {"not": inner}
    anywhere |= {"enum": lambda: some(lambda: pick(_VALUES)), "$ref": lambda: pick(_REFERENCES)}
    anywhere |= dict.fromkeys(("const", "default", "description"), lambda: pick(_VALUES))
    kind = pick(_TYPES[:5] if depth > 2 else [*_TYPES, "string", "object", "object", "array"])
    keywords = by_type.get(kind, {})
    schema = {"type": pick([kind] * 30 + [[kind, "null"]] * 4 + ["text"])}
    schema = schema if random.random() < 0.9 else {}
    schema |= {key: make() for key, make in keywords.items() if random.random() < 0.35}
    if depth < 3 and random.random() < 0.3:
        schema |= {(key := pick(list(anywhere))): anywhere[key]()}
    if random.random() < 0.02:
        schema[pick([*keywords, *anywhere, "type"])] = pick(_VALUES)
    return schema


def failure(pipeline, schema):
    """What the pipeline raises with this schema as its grammar, or None."""
    import openvino_genai

    config = openvino_genai.GenerationConfig(max_new_tokens=2)
    try:
        grammar = openvino_genai.StructuredOutputConfig(json_schema=json.dumps(schema))
        config.structured_output_config = grammar
        pipeline.generate(pipeline.get_tokenizer().encode("A"), config)
    except (RuntimeError, ValueError) as error:
        return str(error).strip().splitlines()[-1]
    return None
