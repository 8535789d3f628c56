"""Which subscriptions a topic belongs to, found in a time that does not grow with their number."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from kpcamon_agent.config.topics import MAX_TOPIC, Pattern, roots, sparkplug_data_topic, without_covered
from kpcamon_agent.payloads.feed import Feed
from kpcamon_agent.payloads.subscription import Subscription, Tap

_CACHED_TOPICS = 2048


class Match(NamedTuple):
    subscription: Subscription
    asset: str | None = None
    sensor: str | None = None


class Directory:
    def __init__(self, feeds: Sequence[Feed]) -> None:
        shared: defaultdict[tuple[Any, ...], list[Tap]] = defaultdict(list)
        for feed in feeds:
            asset = feed.asset
            for topic, table in feed.tables().items():
                tap = Tap(feed, table, takes_any=feed.sensors is None and topic == asset.topic)
                text = sparkplug_data_topic(topic) if asset.format == "sparkplug" else topic
                shared[text, asset.format, asset.timezone].append(tap)
        # By whether they are Sparkplug, and then by root.
        self._filed: dict[bool, dict[str, list[Subscription]]] = {False: {}, True: {}}
        for (text, form, _), taps in shared.items():
            pattern = Pattern(text)
            self._filed[form == "sparkplug"].setdefault(pattern.root, []).append(Subscription(pattern, taps))
        self._find = lru_cache(_CACHED_TOPICS)(self._search)

    def filters(self) -> list[str]:
        filters = set()
        for sparkplug, filed in self._filed.items():
            for subscription in (subscription for group in filed.values() for subscription in group):
                filters |= {_whole_node(text) if sparkplug else text for text in subscription.filters()}
        return without_covered(filters)

    def matches(self, topic: str) -> list[Match]:
        return self._find(topic, False) if len(topic) <= MAX_TOPIC else []

    def sparkplug(self, data_topic: str) -> list[Match]:
        return self._find(data_topic, True)

    def allows_rebirth(self, data_topic: str) -> bool:
        return any(tap.feed.asset.rebirth for m in self.sparkplug(data_topic) for tap in m.subscription.taps)

    def _search(self, topic: str, sparkplug: bool) -> list[Match]:
        filed = self._filed[sparkplug]
        return [
            Match(subscription, **parts)
            for root in roots(topic)
            for subscription in filed.get(root, ())
            if (parts := subscription.pattern.match(topic)) is not None
        ]


def _whole_node(data_filter: str) -> str:
    """A Sparkplug node numbers its own and all its devices' messages in one sequence."""
    namespace, group, _, node, *_ = data_filter.split("/")
    return f"{namespace}/{group}/+/{node}/#"
