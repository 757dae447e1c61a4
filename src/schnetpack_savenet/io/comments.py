"""The comment line of an extxyz frame is read and written here, without changing its text.

ASE's parser takes any apostrophe or bracket for a quote, drops backslashes, and turns `007` into 7.
"""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

_QUOTED = r'"(?:\\.|[^"\\])*"'
_END = r"(?=[\s,]|$)"
_FIELD = re.compile(
    rf"""
    (?P<key>{_QUOTED}|[^\s=]+)
    (?:\s*=(?:\s+(?![^\s=]+\s*=))?  # spaces may follow the sign, unless the next field does
        (?P<value>{_QUOTED}|'[^'=]*'{_END}|\{{[^}}]*\}}{_END}|\[[^=]*?\](?=\s|$)|\S*)
    )?
    """,
    re.VERBOSE,
)
_INTEGER = re.compile(r"[-+]?(0|[1-9]\d{0,17})")
# An exponent needs a point or a sign to go with it: 12e34 is more likely to be an identifier.
_REAL = re.compile(r"[-+]?((\d+\.\d*|\.\d+)([eEdD][-+]?\d+)?|\d+[eEdD][-+]\d+)")
_TRUTH = {"T": True, "True": True, "true": True, "TRUE": True}
_TRUTH |= {"F": False, "False": False, "false": False, "FALSE": False}
_JSON = "_JSON "


def parse(line: str) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the values of the line's fields, and their spellings.

    A line without any `key=value` is one field, `comment`.
    """
    if "=" not in line:
        return ({"comment": line.strip()} if line.strip() else {}), {}
    values: dict[str, Any] = {}
    spellings: dict[str, str] = {}
    for key, spelling in _FIELD.findall(line):
        key = text_of(key)
        if not spelling and not re.search(rf"{re.escape(key)}\"?\s*=", line):
            values.setdefault(key, True)  # a key alone is a flag
            continue
        if spelling.startswith('"') and not re.fullmatch(_QUOTED, spelling):
            raise ValueError(f"the quote after {key}= is never closed")
        if spellings.setdefault(key, spelling) != spelling:
            raise ValueError(f"{key} is both {spellings[key]} and {spelling}; remove one")
        values[key] = _value(spelling)
    return values, spellings


def text_of(spelling: str) -> str:
    """Remove the quotes around a value, and the backslashes that escape a quote or a backslash."""
    if len(spelling) > 1 and spelling[0] == spelling[-1] and spelling[0] in "\"'":
        spelling = spelling[1:-1]
    return re.sub(r'\\(["\\])', r"\1", spelling) if "\\" in spelling else spelling


def _value(spelling: str) -> Any:
    text = text_of(spelling)
    if text.startswith(_JSON):
        return _from_json(text.removeprefix(_JSON))
    bracketed = text[:1] in ("[", "{") and text[-1:] in ("]", "}")
    words = (re.sub(r"[][{},]", " ", text) if bracketed else text).replace(", ", " ").split()
    if len(words) == 1 and words[0].count(",") > 1:  # one comma may be a decimal mark
        words = words[0].split(",")
    items = [_scalar(word.rstrip(",")) for word in words]
    if any(isinstance(item, float) for item in items) and len(items) > 1:
        with suppress(ValueError):  # among other real numbers, 1e5 is one too
            return np.array(words, float)
    if not items or any(item is None for item in items):
        return text
    if len(items) == 1:
        return items[0]
    return np.array(items)


def _scalar(word: str) -> float | int | bool | None:
    """Return the word as a number or a truth value, unless something of it would be lost."""
    if _REAL.fullmatch(word):
        number = float(word.replace("D", "e").replace("d", "e"))
        return number if math.isfinite(number) else None
    if _INTEGER.fullmatch(word):
        return int(word)
    return _TRUTH.get(word)


def _from_json(text: str) -> Any:
    value = json.loads(text)
    try:
        array = np.array(value)
    except ValueError:  # the lists are ragged
        return value
    return array if array.ndim and array.dtype.kind in "ifb" else value


def compose(values: Mapping[str, Any], spellings: Mapping[str, str]) -> str:
    """Return the fields as a line that ASE can read. A field with a spelling keeps that."""
    return " ".join(
        f"{_quoted(key)}={_spelling(value, spellings.get(key))}" for key, value in values.items()
    )


def _spelling(value: Any, original: str | None) -> str:
    if isinstance(value, str) and not value.strip():
        # ASE would take the next field for the value of an empty one.
        return _quoted(_JSON + json.dumps(value))
    if original is not None:
        needs_quotes = isinstance(value, str) and re.search(r"['\[\]{}]", original)
        return f'"{original}"' if needs_quotes and original[0] not in "\"'" else original
    if isinstance(value, str):
        return _quoted(" ".join(value.splitlines()))
    if isinstance(value, int | float | np.generic | np.ndarray):
        array = np.asarray(value)
        if array.dtype.kind in "biuf" and array.ndim < 2 and array.size:
            words = (str(x)[0] if isinstance(x, bool) else str(x) for x in array.ravel().tolist())
            return _quoted(" ".join(words))
    return _quoted(_JSON + as_json(value))


def _quoted(text: str) -> str:
    if re.fullmatch(r"[^\s\"'\\=\[\]{}]+", text):
        return text
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def as_json(value: Any) -> str:
    return json.dumps(value, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x))
