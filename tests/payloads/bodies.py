"""Random CSV and JSON lines, mostly well formed, each with a signature that it may fit."""

import random

from mms.core.signature import Signature, TensorSpec

DTYPES = ["float32"] * 4 + [
    "float64",
    "int64",
    "int32",
    "uint8",
    "uint32",
    "uint64",
    "float16",
    "bool",
    "string",
]
SHAPES = [None, (), (-1,), (-1,), (-1, 1), (-1, 2), (-1, 3), (-1, -1), (-1, -1), (-1, 2, 2)]
WORDS = [
    "nan",
    "NaN",
    "NaN",
    "inf",
    "-inf",
    "Inf",
    "Infinity",
    "-Infinity",
    "-NaN",
    "1nan",
    "nan1",
    "infinity",
]
EDGES = [0, 255, 256, -1, 2**24 + 1, 2**31, 2**32, 2**53 + 1, 2**60 + 2**36 + 1, 2**63, 2**64 - 1, 2**64]
ODD = [
    *["-0", "-0.0", "1.0", "1e3", "1E-3", "1e39", "1e999", "1e00001", "1e-10000", "1.25e308", "1.5e308"],
    *["007", "+1", ".5", "1.", "1.234", "1 2", "", "true", "null", '"1"', '"a,]\\""', '{"b64":"YQ=="}', "[]"],
]
NOISE = [*'\n\n\r,,; \t"[]{}\\e-.\ufeff\0', "\r\n", "],[", "]}"]


def random_case(rng: random.Random) -> tuple[bytes, str, Signature]:
    """A body, its Content-Type and a signature."""
    names = rng.choice([["x"], ["x"], ["x"], ["inputs"], ["a", "b"]])
    inputs = {name: TensorSpec(rng.choice(DTYPES), rng.choice(SHAPES)) for name in names}
    is_csv = rng.random() < 0.5
    lines = (_csv_lines if is_csv else _json_lines)(rng, inputs)
    ending = rng.choice(["\n"] * 4 + ["\r\n", "\r\n", "\r", "\r\r\n", "\n\n"])
    text = rng.choice([""] * 6 + ["\ufeff", "\n", " "]) + ending.join(lines) + ending * rng.randrange(3)
    while rng.random() < 0.25:
        place = rng.randrange(len(text) + 1)
        text = text[:place] + rng.choice(NOISE) + text[place + rng.randrange(2) :]
    csv_type = "text/csv" + rng.choice([""] * 6 + ["; header=present", "; header=absent"])
    return text.encode(), csv_type if is_csv else "application/jsonlines", Signature("", inputs, {})


def _value(rng, dtype):
    if rng.random() < 0.06:
        return str(rng.choice(rng.choice([WORDS, EDGES, ODD])))
    if dtype in ("string", "bool"):
        return rng.choice(["true", "false"] if dtype == "bool" else ['"a"', '"b, c"', '"[é"'])
    if dtype.startswith("float") and rng.random() < 0.7:
        return rng.choice(["%r", "%.3f", "%.18e"]) % rng.uniform(-9, 9)
    return str(rng.randrange(rng.choice([2, 100])))


def _csv_lines(rng, inputs):
    columns = [name for name in inputs for _ in range(rng.choice([1, 1, 2, 3]))]
    rng.shuffle(columns)
    rows = [[_value(rng, inputs[name].dtype) for name in columns] for _ in range(rng.randint(1, 5))]
    if len(inputs) > 1 or rng.random() < 0.3:
        rows.insert(0, rng.choice([columns] * 4 + [list(map(str, range(len(columns))))]))
    delimiter, mark = rng.choice([",", ",", ",", ", ", ";", "\t", "|"]), rng.choice("...,")
    last = delimiter if rng.random() < 0.05 else ""
    lines = [delimiter.join(field.replace(".", mark) for field in row) + last for row in rows]
    return [f"sep={delimiter[0]}", *lines] if rng.random() < 0.05 else lines


def _json_lines(rng, inputs):
    shape = rng.choice([(), (), (1,), (2,), (3,), (2, 2), (9,)])
    is_named, is_request = len(inputs) > 1 or rng.random() < 0.3, rng.random() < 0.3

    def nested(sizes, dtype):
        return (
            f"[{', '.join(nested(sizes[1:], dtype) for _ in range(sizes[0]))}]"
            if sizes
            else _value(rng, dtype)
        )

    def instance():
        values = {name: nested(shape, spec.dtype) for name, spec in inputs.items()}
        if is_named == (rng.random() < 0.98):
            return "{" + ",".join(f'"{name}": {value}' for name, value in values.items()) + "}"
        return values.popitem()[1]

    def request():
        return '{"instances": [' + ",".join(instance() for _ in range(rng.choice([0, 1, 1, 1, 2, 3]))) + "]}"

    return [
        request() if is_request == (rng.random() < 0.98) else instance() for _ in range(rng.randint(1, 5))
    ]
