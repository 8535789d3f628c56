"""From training to a metric, with every step on the gateway done by the installed command.

With KPCAMON_TEST_AGENT, that command is one for another processor, and the trainer here is its oracle.
"""

import json
import subprocess

import kpcamon
from tests.service import plant
from tests.service.commands import model_in
from tests.support.agent import COMMAND, Agent
from tests.support.broker import Broker


def test_an_alarm_is_raised_kept_and_accepted(tmp_path, pump):
    frame = plant.shifted(plant.healthy(700), 300, discharge_bar=0.25)
    assets = [{"name": "pump", "model": pump.model, "topic": "plant/pump", "stale_after": "1h"}]
    with Broker(tmp_path) as broker, Agent(tmp_path, broker.url, assets) as agent:

        def command(name, *more):
            line = [COMMAND, name, "--config", agent.config, *more]
            done = subprocess.run(line, env=agent.environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr + agent.logged()
            return done.stdout

        def send(first, last):
            broker.publish(plant.objects(frame[first:last]))
            return plant.reach(agent, frame[:last])

        assert "pump" in command("check")
        plant.assert_equals_replay(send(0, 400), pump.model, frame[:400])

        assert agent.stop() == 0
        assert agent.start().value("alarm") == 1
        plant.assert_equals_replay(send(400, 600), pump.model, frame[:600], earlier_windows=400)
        assert [case["status"] for case in json.loads(command("cases", "--json"))] == ["open"]

        accepted = kpcamon.load(model_in(command("accept", "pump", "--yes")))
        page = send(600, 700)
        assert page.by("model_info", "id") == {accepted.core.id: 1}
        assert page.value("alarm") == 0
        assert not plant.drops(page)
