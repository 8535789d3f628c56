"""A strict, typed YAML loader.

YAML's own guess at a scalar's type is never used. The Struct says what each value is, so `1e-3` is a
number, `NO` is text and `name: 007` keeps its zeros.

PyYAML parses. The values are converted here because `msgspec.convert` cannot give a line number, read
`5min` into a float, or take one value for a list of one.
"""

import difflib
import math
import operator
import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import yaml
from msgspec import inspect as kinds

from kpcamon_agent.errors import InputError

MAX_BYTES = 4 << 20
MAX_DEPTH = 32
MAX_VALUES = 500_000  # with aliases expanded, so that a few lines cannot stand for billions

T = TypeVar("T")
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
# Editors and web pages leave these, and they look like spaces.
_STRAY_BLANK = re.compile(rb"^ *+(?:\t|\xc2\xa0)[ \t]*+[^\s#]|^[ -]*+\w++:\xc2\xa0", re.MULTILINE)
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SECONDS_IN = {
    word: size
    for size, words in {
        1e-6: "us µs",
        1e-3: "ms msec millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for word in words.split()
}
_BOUNDS = {
    "gt": (operator.gt, "above"),
    "ge": (operator.ge, "at least"),
    "lt": (operator.lt, "below"),
    "le": (operator.le, "at most"),
}


def seconds(duration: str | float) -> float:
    """`10s`, `5 min`, `1h30m` or a plain number of seconds."""
    text = str(duration).strip().lower()
    total = math.nan
    try:
        total = float(text)
    except ValueError:
        term = r"(\d+(?:\.\d+)?|\.\d+) *([a-zµ]+) *"
        if re.fullmatch(f"(?:{term})+", text):
            total = sum(float(n) * _SECONDS_IN.get(unit, math.nan) for n, unit in re.findall(term, text))
    if not 0 <= total < math.inf:
        raise InputError(f"{duration!r} is not a duration: write it like 500ms, 10s, 5min, 1.5h or 7d")
    return total


def parsed_by(parse: Callable[[str], object]) -> msgspec.Meta:
    """For `Annotated`: the field is written as text, which `parse` reads or refuses with a ValueError."""
    return msgspec.Meta(extra={"parse": parse})


def _seconds_or_forever(text: str) -> float:
    return math.inf if text.lower() == "forever" else seconds(text)


Duration = Annotated[float, parsed_by(seconds)]
DurationOrForever = Annotated[float, parsed_by(_seconds_or_forever)]


def near_miss(word: str, known: Iterable[str]) -> str | None:
    """The known word that `word` most likely stands for."""
    folded = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(word.casefold(), folded, n=1)
    return folded[close[0]] if close else None


def load_yaml(path: str | Path, struct: type[T]) -> T:
    """Read a file into a Struct. `Path` fields are resolved against the file's folder.

    A key with no value takes its default, and one value stands for a list of one. A ValueError from a
    Struct's `__post_init__` is reported with the Struct's line.
    """
    reader = _Reader(Path(path))
    result: T = reader.read(reader.document(), kinds.type_info(struct), "")
    return result


def _mark(line: int) -> yaml.Mark:
    return yaml.Mark("", 0, line, 0, None, 0)


def _is_null(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value.lower() in ("", "~", "null")


def _node_class(kind: kinds.Type) -> type[yaml.Node]:
    if isinstance(kind, kinds.Metadata):
        return yaml.ScalarNode if "parse" in (kind.extra or {}) else _node_class(kind.type)
    if isinstance(kind, kinds.StructType | kinds.DictType):
        return yaml.MappingNode
    return yaml.SequenceNode if isinstance(kind, kinds.CollectionType | kinds.TupleType) else yaml.ScalarNode


def _number(text: str, whole: bool) -> float:
    with suppress(ValueError):
        number = float(text)
        if math.isfinite(number) and not whole:
            return number
        if number.is_integer():
            return int(text) if text.isdigit() else int(number)
    raise ValueError(f"{text!r} is not a {'whole number' if whole else 'number such as 12, 0.5 or 1e-3'}")


def _choice(text: str, choices: dict[str, Any]) -> Any:
    for word, value in choices.items():
        if word.casefold() == text.casefold():
            return value
    raise ValueError(f"{text!r} is not one of {', '.join(choices)}")


def _within_bounds(value: Any, kind: kinds.Type) -> Any:
    for name, (holds, words) in _BOUNDS.items():
        bound = getattr(kind, name, None)
        if bound is not None and not holds(value, bound):
            raise ValueError(f"must be {words} {bound}, not {value}")
    return value


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.visited = self.depth = 0

    def fault(self, mark: Any, where: str, problem: str) -> InputError:
        return InputError(f"{self.path}, line {mark.line + 1}: {where + ': ' if where else ''}{problem}")

    def fault_at(self, data: bytes, position: int, problem: str) -> InputError:
        return self.fault(_mark(data.count(b"\n", 0, position)), "", problem)

    def document(self) -> yaml.Node:
        try:
            with self.path.open("rb") as stream:
                data = stream.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}") from None
        if len(data) > MAX_BYTES:
            raise InputError(f"{self.path}: larger than {MAX_BYTES >> 20} MiB, so it is no configuration")
        if stray := _STRAY_BLANK.search(data):
            raise self.fault_at(
                data, stray.end(), "a tab or a no-break space stands where YAML needs a space"
            )
        try:
            self.check_events(data)
            documents: list[yaml.Node] = [n for n in yaml.compose_all(data, _Loader) if not _is_null(n)]
        except yaml.MarkedYAMLError as error:
            context = error.context_mark
            began = f" ({error.context} from line {context.line + 1})" if context else ""
            problem = f"{error.problem}{began}; check the indentation, and quote text with : # {{ [ * `"
            raise self.fault(error.problem_mark, "", problem) from None
        except yaml.reader.ReaderError as error:
            raise self.fault_at(data, error.position, "not UTF-8 text; save the file as UTF-8") from None
        if len(documents) > 1:
            raise self.fault(documents[1].start_mark, "", "a second document; remove the --- above it")
        return documents[0] if documents else yaml.MappingNode("", [], _mark(0), _mark(0))

    def check_events(self, data: bytes) -> None:
        """The parser is a loop and the composer recurses, so limits are checked before composing."""
        depth = 0
        for count, event in enumerate(yaml.parse(data, _Loader)):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            self.check_size(event.start_mark, depth, count)
            tag = getattr(event, "tag", None)
            if tag and not re.fullmatch(r"tag:yaml\.org,2002:(str|int|float|bool|null|map|seq)", tag):
                raise self.fault(event.start_mark, "", "tags are not read; quote text that starts with !")

    def check_size(self, mark: Any, depth: int, values: int) -> None:
        if depth > MAX_DEPTH:
            raise self.fault(mark, "", f"nested more than {MAX_DEPTH} deep")
        if values > MAX_VALUES:
            raise self.fault(mark, "", f"more than {MAX_VALUES:,} values, counting each use of an alias")

    def read(self, node: yaml.Node, kind: kinds.Type, where: str) -> Any:
        self.visited += 1
        self.depth += 1
        self.check_size(node.start_mark, self.depth, self.visited)
        try:
            return self.convert(node, kind, where)
        except ValueError as error:
            if str(error).startswith(f"{self.path}, line "):
                raise
            raise self.fault(node.start_mark, where, str(error)) from None
        finally:
            self.depth -= 1

    def convert(self, node: yaml.Node, kind: kinds.Type, where: str) -> Any:
        if isinstance(kind, kinds.UnionType):
            return self.one_of(node, kind, where)
        if isinstance(kind, kinds.Metadata) and "parse" not in (kind.extra or {}):
            return self.convert(node, kind.type, where)
        if _node_class(kind) is yaml.ScalarNode:
            return _within_bounds(self.scalar(node, kind), getattr(kind, "type", kind))
        if isinstance(kind, kinds.StructType):
            return self.struct(node, kind, where)
        if isinstance(kind, kinds.DictType):
            return {
                self.scalar(key, kind.key_type, key=True): self.read(value, kind.value_type, name)
                for name, (key, value) in self.pairs(node, where).items()
            }
        nodes = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if isinstance(kind, kinds.TupleType):
            if len(nodes) != len(kind.item_types):
                raise ValueError(f"expected a list of {len(kind.item_types)} values, not {len(nodes)}")
            return tuple(self.read(n, item, where) for n, item in zip(nodes, kind.item_types, strict=True))
        assert isinstance(kind, kinds.CollectionType)
        items = [self.read(item, kind.item_type, where) for item in nodes]
        return items if isinstance(kind, kinds.ListType) else tuple(items)

    def one_of(self, node: yaml.Node, union: kinds.UnionType, where: str) -> Any:
        if union.includes_none and _is_null(node):
            return None
        options = [kind for kind in union.types if not isinstance(kind, kinds.NoneType)]
        options = [kind for kind in options if isinstance(node, _node_class(kind))] or options[:1]
        *first, last = sorted(options, key=lambda kind: isinstance(kind, kinds.StrType))  # text fits anything
        for kind in first:
            with suppress(ValueError):
                return self.convert(node, kind, where)
        return self.convert(node, last, where)

    def scalar(self, node: yaml.Node, kind: kinds.Type, key: bool = False) -> Any:
        if not isinstance(node, yaml.ScalarNode):
            raise ValueError("expected one value, not a list or keys; quote text that starts with { or [")
        if _is_null(node) and not key:
            raise ValueError("needs a value")
        text: str = node.value.rstrip("\n")
        match kind:
            case kinds.Metadata(extra={"parse": parse}):
                return parse(text)
            case kinds.StrType():
                return unicodedata.normalize("NFC", text)
            case kinds.IntType() | kinds.FloatType():
                return _number(text, whole=isinstance(kind, kinds.IntType))
            case kinds.BoolType():
                return _choice(text, _TRUTH)
            case kinds.LiteralType():
                return _choice(text, {str(value): value for value in kind.values})
            case kinds.CustomType() if kind.cls is Path:
                if not text or "\0" in text:
                    raise ValueError("needs a file name")
                return self.path.absolute().parent / (Path.home() / text[2:] if text[:2] == "~/" else text)
        raise TypeError(f"a YAML file cannot hold {kind}")

    def pairs(self, node: yaml.Node, where: str, depth: int = 0) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        if _is_null(node):
            return {}
        if not isinstance(node, yaml.MappingNode):
            raise ValueError("expected `key: value` lines, with a space after each colon")
        self.visited += len(node.value)
        self.check_size(node.start_mark, depth, self.visited)
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.fault(key.start_mark, where, "a key must be text; quote it")
            if key.value in own:
                first = own[key.value][0].start_mark.line + 1
                raise self.fault(key.start_mark, where, f"{key.value!r} is already set on line {first}")
            own[key.value] = key, value
        if "<<" in own:
            merged = own.pop("<<")[1]
            for base in merged.value if isinstance(merged, yaml.SequenceNode) else [merged]:
                own = self.pairs(base, where, depth + 1) | own
        return own

    def struct(self, node: yaml.Node, kind: kinds.StructType, where: str) -> Any:
        fields = {field.encode_name: field for field in kind.fields}
        given = {}
        for name, (key, value) in self.pairs(node, where).items():
            if name not in fields:
                close = near_miss(name, fields)
                remedy = f"did you mean {close!r}?" if close else f"the keys here are {', '.join(fields)}"
                # A line that lacks its colon runs into the key, and may hold a secret.
                shown = re.split(r"[:=@\s]", name)[0][:60]
                raise self.fault(key.start_mark, where, f"unknown key {shown!r}; {remedy}")
            field = fields[name]
            if not _is_null(value) or field.required:
                given[field.name] = self.read(value, field.type, name)
        for name, field in fields.items():
            if field.required and field.name not in given:
                raise ValueError(f"{name!r} is missing")
        return kind.cls(**given)
