"""`kpcamon-agent probe`: listen briefly, then show what each sensor gets, or why it gets nothing."""

import argparse
import time
from functools import cache

from kpcamon_agent.config.schema import load_config
from kpcamon_agent.formats.model import load_model
from kpcamon_agent.tools.listening import add_listening_arguments, batches, connect, faults_of
from kpcamon_agent.tools.probe_report import ProbeReport
from kpcamon_agent.tools.survey import TrafficSurvey

LOOK_AROUND_SECONDS = 2.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_listening_arguments(parser, 10.0, "10s")


def run(args: argparse.Namespace) -> int:
    """Exits with 1 if some sensor has no usable value."""
    config = load_config(args.config)
    load = cache(load_model)
    models = [load(asset.model) if asset.model else None for asset in config.assets]
    with faults_of(args.config):
        survey = TrafficSurvey(config, [model.sensors if model else None for model in models])
    with connect(config, survey.filters) as link:
        print(f"Listening to {config.mqtt.url} for {args.duration:g} s.", flush=True)
        survey.began = time.time()
        for messages in batches(link, args.duration, survey.outgoing):
            for message in messages:
                survey.hear(*message, time.time())
            survey.catch_up(time.time())
        ended, problem = time.time(), link.problem
        if survey.silent_topics():  # the broker's other topics may show a slip in the config
            link.listen_to(["#"])
            for messages in batches(link, min(args.duration, LOOK_AROUND_SECONDS), []):
                for topic, _, _ in messages:
                    survey.overhear(topic)
    report = ProbeReport(survey, ended, models)
    print(*report.lines, *([f"Broker: {problem}"] if problem else []), sep="\n")
    return int(report.lacking > 0)
