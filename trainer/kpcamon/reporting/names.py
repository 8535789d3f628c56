"""Long tag names, cut to fit a chart without losing what tells them apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

_WORD = re.compile(r"(?:[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|[A-Z]|(?=\d))\d*[\W_]*|[\W_]+")


def cut(text: str, longest: int) -> str:
    """Tag names differ most at their ends."""
    return f"{text[: longest // 3]}…{text[longest // 3 + 1 - longest :]}" if len(text) > longest else text


def shortened(names: Sequence[str], longest: int) -> list[str]:
    """A name that is too long loses the words that all share, and then the commonest that it can spare."""
    split = [_WORD.findall(name) for name in names]
    users: defaultdict[str, set[int]] = defaultdict(set)
    for number, words in enumerate(split):
        for word in words:
            users[word].add(number)

    def alike(words: list[str]) -> int:
        sets = sorted((users[word] for word in words if word), key=len)
        return len(set.intersection(*sets)) if sets else len(names) + 1

    def shorter(words: list[str]) -> str:
        twins = alike(words)
        for place in sorted(range(len(words)), key=lambda place: -len(users[words[place]])):
            if len(_joined(words)) <= longest and len(users[words[place]]) < max(len(names), 2):
                break
            if alike(fewer := [*words[:place], "", *words[place + 1 :]]) == twins:
                words = fewer
        return _joined(words)

    spared = [
        name if len(name) <= longest else shorter(words) for name, words in zip(names, split, strict=True)
    ]
    # One that would be cut into another's likeness stays too long.
    likes = Counter(cut(name, longest) for name in spared)
    return [cut(name, longest) if likes[cut(name, longest)] == 1 else name for name in spared]


def _joined(words: list[str]) -> str:
    return re.sub(r"[\s._/:-]*…+", "…", "".join(word or "…" for word in words))
