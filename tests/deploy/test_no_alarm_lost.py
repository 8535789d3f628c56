"""An alarm that was over before anyone looked, through a real broker, agent and Prometheus."""

import polars as pl

from tests.service import plant
from tests.support.agent import Agent
from tests.support.broker import Broker, wait_for
from tests.support.prometheus import Prometheus


def test_a_fault_that_was_queued_while_the_agent_was_down_alerts_with_its_sensor(tmp_path, pump):
    frame = plant.healthy(400).with_columns(pl.col("power_kw") + 2.0 * pl.int_range(400).is_between(50, 80))
    assets = [{"name": "pump", "model": pump.model, "topic": "plant/pump"}]
    with (
        Broker(tmp_path) as broker,
        Agent(tmp_path, broker.url, assets, mqtt={"persistent_session": True}) as agent,
    ):
        assert agent.scrape().value("mqtt_session_resumed") == 0
        agent.stop()
        broker.publish(plant.objects(frame))
        agent.start()
        page = plant.reach(agent, frame)
        assert (page.value("alarm"), page.value("alarms_total")) == (0, 1)
        assert (page.value("mqtt_session_resumed"), page.value("mqtt_granted_qos")) == (1, 1)
        assert page.value("mqtt_session_expiry_seconds") == 7 * 86_400
        agent.kill()  # before any scrape, and with it goes the counter
        agent.start()
        with Prometheus(tmp_path, agent.port) as prometheus:
            prometheus.wait_until_scraping()
            (alert,) = wait_for(prometheus.firing)
    assert alert["labels"]["alertname"] == "KpcamonAbnormal"
    assert "An alarm was raised by power_kw." in alert["annotations"]["description"]
