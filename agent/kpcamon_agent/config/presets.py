"""Where things are in a JSON payload, and the presets for well-known publishers."""

import math
from typing import Literal

from msgspec import Struct

from kpcamon_agent.config.yamlfile import DurationOrForever

FormatName = Literal[
    "json", "nested", "umh", "kepware", "neuron", "opcua", "telegraf", "influx", "senml", "sparkplug"
]
Keys = tuple[str, ...]  # alternatives, of which the first one present counts; dots lead into objects
THE_RECORD = "."  # among `values`: a record that has none of the other keys holds its values itself


class Extractor(Struct, frozen=True):
    """A payload holds records, a record holds values, and a value is plain or an item.

    An item is an object that has a `value` key, with perhaps its own name, time and quality.
    """

    records: Keys = ()  # in the payload; by default the payload is one record or a list of them
    values: Keys = ()  # in a record: an object keyed by sensor, or a list of items; by default the record
    name: Keys = ()
    value: Keys = ("value", "Value")
    time: Keys = ("time", "timestamp", "Time", "Timestamp", "timestamp_ms", "ts", "datetime", "_time")
    quality: Keys = ("quality", "Quality")
    good: Keys = ("true", "ok", "1", "192")  # besides "good…"; 192 stands for OPC's other good codes too
    status: Keys = ()  # an OPC UA status code
    errors: Keys = ()  # in a record, the sensors that failed; in an item, its own error
    machine: Keys = ()  # in a record: what tells apart the machines that share a topic
    publisher: Keys = ()  # in a record or its payload: who names the machines; here every key counts
    scope: Keys = ()  # in a record: a name that, with a dot, qualifies the names of its values
    keep_alive: Keys = ()  # marks a record with no values as protocol
    hold: DurationOrForever | None = None  # `forever` for a publisher that sends changes only

    def __post_init__(self) -> None:
        if not self.quality and self.good != Extractor().good:
            raise ValueError("`good` has no effect without a `quality`: name its key, or remove `good`")


PRESETS: dict[str, Extractor] = {
    "json": Extractor(),
    "nested": Extractor(),
    "umh": Extractor(),
    "kepware": Extractor(
        values=("values",),
        name=("id",),
        value=("v",),
        time=("t", "timestamp"),
        quality=("q",),
        hold=math.inf,
    ),
    "neuron": Extractor(
        values=("values", "tags"),
        name=("name",),
        value=("value",),
        time=("timestamp",),
        errors=("errors", "error"),
        machine=("node", "node_name"),
    ),
    "opcua": Extractor(
        records=("Messages",),
        values=("Payload", THE_RECORD),  # the JSON-Minimal layout has no headers (OPC 10000-14, A.3.2)
        value=("Value", "Body"),
        time=("SourceTimestamp", "ServerTimestamp", "Timestamp"),
        quality=(),
        status=("Status", "StatusCode"),
        machine=("DataSetWriterId", "DataSetWriterName"),
        publisher=("PublisherId", "WriterGroupName", "DataSetWriterGroup"),
        keep_alive=("MessageType", "DataSetWriterId", "SequenceNumber"),
        hold=math.inf,
    ),
    "telegraf": Extractor(
        records=("metrics",), values=("fields",), time=("timestamp",), machine=("tags",), scope=("name",)
    ),
}
