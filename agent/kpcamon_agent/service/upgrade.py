"""Carry into an asset's logbook the baselines and accepts that were kept in state format 2 and in cases 1."""

from kpcamon_agent.core.model import Model
from kpcamon_agent.formats.cases import Case
from kpcamon_agent.formats.logbook import Acceptance, Signature, Verdict
from kpcamon_agent.formats.state import EarlierBaselines

_NOTE = "from before verdicts were recorded"


def earlier_verdicts(
    baselines: EarlierBaselines, models: dict[str, Model], cases: dict[int, Case], saved_at: float
) -> list[Verdict]:
    """`models` are those of the baselines that can still be read, by id."""
    accepted = {number: case for number, case in cases.items() if case.accepted and not case.accepted.undone}
    verdicts = {}
    for number, case in accepted.items():
        assert case.accepted
        # Only the model knows which steps were accepted. Without it, the verdict covers none but the last.
        end = case.start if case.end is None else case.end
        said = Signature(case.accepted.time, note=_NOTE)
        verdicts[case.accepted.model_id] = Verdict(kind="normal", start=end, end=end, said=said, case=number)

    in_order = []
    for model_id in baselines.model_ids:
        if model_id not in models:
            continue
        change = models[model_id].changes[-1]
        of_case = verdicts.pop(model_id, None)
        verdict = Verdict(
            kind="normal", start=change.start, end=change.end, said=Signature(saved_at, note=_NOTE)
        )
        verdict.accepted = Acceptance.of(models[model_id], baselines.configured_id)
        if of_case and of_case.case is not None:
            case = accepted[of_case.case]
            verdict.case, verdict.said = of_case.case, of_case.said
            verdict.accepted.alarm_start = case.start
            verdict.accepted.alarm_sensor = next(iter(case.sensors), "")
        in_order.append(verdict)
    return [*verdicts.values(), *in_order]
