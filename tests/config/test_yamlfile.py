import math
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import pytest

from kpcamon_agent.config.yamlfile import Duration, DurationOrForever, load_yaml, seconds
from kpcamon_agent.errors import InputError


class Settings(msgspec.Struct):
    text: str = "unset"
    number: float = 1.0
    count: Annotated[int, msgspec.Meta(ge=1)] = 1
    flag: bool = False
    width: Literal["auto"] | float = "auto"
    wait: Duration | None = None
    hold: DurationOrForever = 0
    file: Path | None = None
    names: tuple[str, ...] = ()
    span: tuple[str, str] | None = None
    words: dict[str, str] | None = None
    parts: "tuple[Settings, ...]" = ()


@pytest.fixture
def load(tmp_path):
    def load(text):
        path = tmp_path / "s.yaml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return load_yaml(path, Settings)

    return load


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[(f"text: {word}", {"text": word}) for word in ("NO", "007", "1.10", "2026-01-01", "12:30", "1e3")],
        *[(text, {}) for text in ("", "# nothing\n", "---\n", "text:\nwords: ~\nwait: null")],
        ("text: 'null'", {"text": "null"}),
        ("text: O\u0308l", {"text": "Öl"}),
        ("number: 1e-3\ncount: 010", {"number": 0.001, "count": 10}),
        ("count: 1e6\nflag: Yes", {"count": 1_000_000, "flag": True}),
        ("width: 2", {"width": 2.0}),
        ("width: AUTO", {}),
        ("wait: 5 min\nhold: forever", {"wait": 300, "hold": math.inf}),
        ("names: one", {"names": ("one",)}),
        ("span: [2026-01-01, 2026-02-01 12:00]", {"span": ("2026-01-01", "2026-02-01 12:00")}),
        ("words: {ON: 1, null: 0, 1.0: x}", {"words": {"ON": "1", "null": "0", "1.0": "x"}}),
        ("text: é\r\n # a comment\r\n".encode("utf-16"), {"text": "é"}),
        ("\ufefftext: a\n---\n", {"text": "a"}),
        (
            "parts:\n- &p {text: a, count: 2}\n- {<<: *p, text: b}",
            {"parts": (Settings("a", count=2), Settings("b", count=2))},
        ),
    ],
)
def test_the_struct_decides_what_a_value_is(load, text, expected):
    assert load(text) == Settings(**expected)


def test_paths_are_relative_to_the_file(load, tmp_path):
    assert load("file: m/a.onnx").file == tmp_path / "m" / "a.onnx"
    assert load("file: /a.onnx").file == Path("/a.onnx")
    assert load("file: ~/a.onnx").file == Path.home() / "a.onnx"


BOMB = "parts:\n- &a0 {}\n" + "".join(f"- &a{i + 1} {{parts: [{f'*a{i},' * 9}]}}\n" for i in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("text: a\nNumbr: 1", "line 2: unknown key 'Numbr'; did you mean 'number'?"),
        ("zzz: 1", "the keys here are text, number,"),
        ("text: a\n\ntext: b", "line 3: 'text' is already set on line 1"),
        ("number: 1,5", "line 1: number: '1,5' is not a number"),
        ("number: nan", "is not a number"),
        ("count: 1.5", "is not a whole number"),
        ("count: 0", "count: must be at least 1, not 0"),
        ("flag: maybe", "'maybe' is not one of true,"),
        ("wait: forever", "'forever' is not a duration"),
        ("span: [a]", "expected a list of 2 values"),
        ("text: {asset}", "quote text that starts with {"),
        ("text: !secret a", "tags are not read"),
        ("text:a", "with a space after each colon"),
        ("words:\n\ta: b", "line 2: a tab or a no-break space"),
        ("flag: on\ntext:\u00a0a", "line 2: a tab or a no-break space"),
        ("flag: on\ntext: 'a", "from line 2"),
        (b"flag: on\ntext: \xe9t\xe9", "line 2: not UTF-8"),
        ("text: a\n---\ntext: b", "line 3: a second document"),
        ("names: " + "[" * 100 + "]" * 100, "nested more than 32 deep"),
        ("words: &w {<<: *w}", "nested more than 32 deep"),
        ("&p {parts: [*p]}", "nested more than 32 deep"),
        (BOMB, "more than 500,000 values"),
        ("#" * (5 << 20), "larger than 4 MiB"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_mistake_is_one_line_with_its_place(load, tmp_path, text, message):
    with pytest.raises(InputError) as error:
        load(text)
    assert str(error.value).startswith(str(tmp_path / "s.yaml"))
    assert message in str(error.value) and "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [(2.5, 2.5), ("1e-3", 0.001), ("250ms", 0.25), ("10S", 10), ("1h 30m", 5400), (".5 days", 43200)],
)
def test_durations(text, expected):
    assert seconds(text) == expected


@pytest.mark.parametrize("text", ["", "-1s", "-1", "inf", "nan", "3 months", "1,5h", "1:30", "1h30"])
def test_not_durations(text):
    with pytest.raises(InputError):
        seconds(text)
