"""Topic patterns: MQTT filters that may name an {asset} and a {sensor}."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import takewhile, zip_longest

# What no name, topic or word may hold. A broker may cut the link over a control character, a surrogate or
# one of Unicode's non-characters (MQTT 5, 1.5.4), and a line separator would break a line of the log.
_NON_CHARACTERS = "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
CONTROL = re.compile(rf"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufdd0-\ufdef{_NON_CHARACTERS}]")
MAX_TOPIC = 1024
SPARKPLUG = "spBv1.0/"
# {sensor} may span levels, since a sensor's name may have slashes.
_MATCHES = {"{asset}": "(?P<asset>[^/]+?)", "{sensor}": "(?P<sensor>.+)", "+": "[^/]*"}
_PLACEHOLDER = re.compile(r"(\{asset\}|\{sensor\}|\+)")


class Pattern:
    def __init__(self, text: str) -> None:
        self.text = text
        self.levels = text.split("/")
        if not text or len(text) > MAX_TOPIC or CONTROL.search(text):
            raise ValueError(f"a topic is 1 to {MAX_TOPIC} printable characters")
        if re.search(r"\{\w*\}", _PLACEHOLDER.sub("", text)):
            raise ValueError(f"topic {text!r}: the placeholders are {{asset}} and {{sensor}}")
        if text.count("{asset}") > 1 or text.count("{sensor}") > 1:
            raise ValueError(f"topic {text!r}: a placeholder may stand only once")
        if "#" in text[:-1] or any(len(level) > 1 and {"+", "#"} & set(level) for level in self.levels):
            raise ValueError(f"topic {text!r}: + and # stand for whole levels, and # only for the last")
        if text.startswith("$share/"):
            raise ValueError("a shared subscription would split a machine's data: remove $share/GROUP/")

    @property
    def root(self) -> str:
        """The fixed levels at the start, each with its slash."""
        return "".join(f"{level}/" for level in takewhile(_is_fixed, self.levels))

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        text = self.text.removesuffix("#").removesuffix("/") if self.levels[-1] == "#" else self.text
        body = "".join(_MATCHES.get(part) or re.escape(part) for part in _PLACEHOLDER.split(text))
        tail = ".*" if self.text == "#" else "(?:/.*)?" if self.levels[-1] == "#" else ""
        return re.compile(body + tail, re.DOTALL)

    def match(self, topic: str) -> dict[str, str] | None:
        """What the placeholders stand for in `topic`, or None if it does not fit."""
        if topic == self.text and "{" not in topic:
            return {}
        found = self._regex.fullmatch(topic)
        return found.groupdict() if found else None

    def filters(self, sensors: Iterable[str] | None) -> set[str]:
        """The subscriptions that bring these sensors' topics, or any sensor's for None."""
        if sensors is None:
            spans = {"#" if "{sensor}" in self.levels[-1] else "+"}
        else:
            spans = {"+" + "/+" * name.count("/") for name in sensors} or {"+"}
        return {
            "/".join(
                span if "{sensor}" in level else "+" if "{asset}" in level else level for level in self.levels
            )
            for span in spans
        }


def _is_fixed(level: str) -> bool:
    return level != "#" and not _PLACEHOLDER.search(level)


def roots(topic: str) -> Iterator[str]:
    """Every `Pattern.root` under which a pattern that fits `topic` could be filed."""
    root = ""
    yield root
    for level in topic.split("/"):
        root += f"{level}/"
        yield root


def without_covered(filters: Iterable[str]) -> list[str]:
    """Leave out each filter that another one covers, since MQTT 5 delivers a message once per filter."""
    by_root: dict[str, list[Pattern]] = {}
    patterns = [Pattern(text) for text in sorted(set(filters))]
    for pattern in patterns:
        by_root.setdefault(pattern.root, []).append(pattern)
    return [
        pattern.text
        for pattern in patterns
        if not any(
            other is not pattern and _covers(other.levels, pattern.levels)
            for root in roots(pattern.text)
            for other in by_root.get(root, ())
        )
    ]


def _covers(wide: list[str], narrow: list[str]) -> bool:
    if narrow[0].startswith("$") and wide[0] != narrow[0]:  # wildcards do not reach the broker's own topics
        return False
    for mine, theirs in zip_longest(wide, narrow):
        if mine == "#":
            return True
        if mine != theirs and (mine != "+" or theirs in ("#", None)):
            return False
    return True


def sparkplug_data_topic(text: str) -> str:
    """The one spelling of a node's or a device's topic: the one on which its data comes."""
    levels = text.split("/")
    if not text.startswith(SPARKPLUG) or len(levels) not in (4, 5) or "#" in text or "{sensor}" in text:
        raise ValueError(
            "a Sparkplug B topic is spBv1.0/GROUP/DDATA/NODE/DEVICE, or spBv1.0/GROUP/NDATA/NODE for a node"
        )
    levels[2] = "DDATA" if len(levels) == 5 else "NDATA"
    return "/".join(levels)
