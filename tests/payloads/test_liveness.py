"""A changes-only source that is quiet, told from one that is gone."""

import math

from kpcamon_agent.config.schema import AssetConfig
from tests.payloads.test_sparkplug import Node
from tests.payloads.wiretap import NOW, T, Wiretap


def kepware(*tags):
    return {"timestamp": T, "values": [{"id": tag, "v": 1, "q": True} for tag in tags]}


def test_any_kepware_message_on_its_topic_shows_a_source_alive():
    other = AssetConfig(name="other", topic="u", format="kepware")
    tap = Wiretap(["Mill.Oil"], other, format="kepware")
    assert tap.send(kepware("Kiln.Oil")) == "no_value"  # nothing shows yet that this is its source
    assert tap.router.quiet_for("m", NOW) == tap.router.quiet_for("unknown", NOW) == math.inf
    tap.send(kepware("Mill.Oil"))
    assert tap.router.quiet_for("m", NOW + 50) == 50
    for later, message in enumerate([kepware("Kiln.Oil"), kepware()], 60):
        assert tap.send(message, now=NOW + later) == "protocol"
        assert tap.router.quiet_for("m", NOW + later + 2) == 2
    tap.send(kepware("Mill.Oil"), "u", now=NOW + 70)
    tap.send(kepware("Kiln.Oil"), retained=True, now=NOW + 70)
    tap.send("{broken", now=NOW + 70)
    old, tap.router = tap.router, tap.new_router()
    tap.router.inherit(old)
    assert tap.router.quiet_for("m", NOW + 71) == 10


def test_a_keep_alive_speaks_for_its_own_writer_alone():
    tap = Wiretap(["a"], format="opcua")
    tap.send({"Messages": [{"DataSetWriterId": 1, "Payload": {"a": 1}}]})
    for writer, quiet in [(2, 30), (1, 0)]:
        keep_alive = {"Messages": [{"DataSetWriterId": writer, "MessageType": "ua-keepalive"}]}
        assert tap.send(keep_alive, now=NOW + 30) == "protocol"
        assert tap.router.quiet_for("m", NOW + 30) == quiet


def test_a_sparkplug_device_is_alive_from_its_birth_to_its_death():
    node = Node()
    for die in (lambda: node.say("DDEATH"), lambda: node.death(7)):
        assert node.router.quiet_for("m", NOW) == math.inf
        node.birth(session=7)
        node.say("DDEATH", device="other")
        assert node.router.quiet_for("m", NOW + 86_400) == 0
        die()
    assert node.router.quiet_for("m", NOW) == math.inf
