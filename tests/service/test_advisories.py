import logging
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from kpcamon_agent.core.scores import NO_NOTICE, NOTICES
from kpcamon_agent.errors import InputError
from kpcamon_agent.service.advisories import Advisories
from kpcamon_agent.service.journal import Journal
from tests.service import plant
from tests.service.rig import Rig


@pytest.mark.parametrize("kind", NOTICES)
def test_every_notice_is_logged_with_its_meaning(kind, caplog):
    caplog.set_level(logging.INFO)
    scores = SimpleNamespace(
        notices=np.array([[[0 if each == kind else NO_NOTICE for each in NOTICES]]]),
        warning=np.zeros((1, 1), dtype=bool),
        widening=np.ones((1, 1)),
        columns=[[("flow", "flow")]],
    )
    advisories = Advisories(Journal("pump"))
    advisories.follow(scores, 0)
    assert advisories.notices == {kind: "flow"}
    assert f"pump: notice {kind} (flow): " in caplog.text


def test_a_stop_that_the_history_never_had_is_noticed_and_cannot_be_accepted(tmp_path, entry):
    rig = Rig(tmp_path, [entry])
    rig.send(plant.objects(plant.stopped(plant.faulty(130), pl.int_range(130) >= 100)))
    page = rig.page()
    assert (plant.state(page), page.value("alarm"), plant.drops(page)) == ("off", 1, {})
    assert page.by("notice", "kind").keys() >= {"appears_off"}
    with pytest.raises(InputError, match="is stopped"):
        rig.obey("accept", "pump", confirmed=True)
