"""The PromQL that several panels of the dashboard share. `of` is a selector, such as ASSET."""

# Names may come from MQTT topics. Grafana escapes them for the regex but not for a "string", so they
# stand in raw strings, and the variables leave out any name with a backtick.
GATEWAY = "{instance=~`${gateway:regex}`}"
AGENTS = '{job=~"kpcamon.*", instance=~`${gateway:regex}`}'
ASSET = "{instance=~`${gateway:regex}`, asset=~`${asset:regex}`}"
STATUSES = [
    ("Healthy", "green"),
    ("Off", "text"),
    ("Warming up", "blue"),
    ("Warning", "yellow"),
    ("Stale", "orange"),
    ("Blind", "dark-orange"),
    ("Agent down", "purple"),
    ("Alarm", "red"),
]
NOTICES = {  # the most pressing first
    "frozen": "Not watched: its readings have frozen",
    "running_while_off": "Not watched: it runs but counts as off",
    "retrain_due": "Needs a new model: it runs outside what this one knows",
    "needs_baseline": "Needs a baseline of its own",
    "appears_off": "It appears to have stopped",
    "feed_differs": "Its data differs from its history",
    "outside_experience": "Running outside its experience",
    "setting_changed": "A setting has changed",
}
BLIND = 'kind=~"running_while_off|frozen"'


def status(of: str) -> str:
    """An index into STATUSES. An asset whose agent is down stays listed for a day and is not healthy."""
    series = {
        "Healthy": f'kpcamon_state{of[:-1]}, state="scoring"}} == 1',
        "Off": f'kpcamon_state{of[:-1]}, state="off"}} == 1',
        "Warming up": f'kpcamon_state{of[:-1]}, state="warming_up"}} == 1',
        "Warning": f"kpcamon_warning{of} == 1",
        "Stale": f'kpcamon_state{of[:-1]}, state="stale"}} == 1',
        "Blind": f"kpcamon_notice{of[:-1]}, {BLIND}}}",
        "Agent down": f"last_over_time(kpcamon_alarm{of}[1d]) * 0 + 1 and on (job, instance) up == 0",
        "Alarm": f"kpcamon_alarm{of} == 1",
    }
    # Worst first, since `or` keeps only the first of two series with the same labels.
    coded = [f"({series[text]}) * {code}" for code, (text, _) in enumerate(STATUSES)]
    return f"max by (instance, asset) ({' or '.join(reversed(coded))})"


def urgency(of: str) -> str:
    """The status, with a fraction that puts the more severe of two assets first."""
    severity = f"max by (instance, asset) (1 - 1 / (1 + kpcamon_severity{of}))"
    return f"{status(of)} + 0.99 * {severity} or {status(of)}"


def notices(of: str, first_only: bool = False) -> str:
    """With the label `notice`, in words and with its sensor."""
    worded = [
        f'label_replace(kpcamon_notice{of[:-1]}, kind="{kind}"}} * {-rank}, "notice", "{text}", "", "")'
        for rank, (kind, text) in enumerate(NOTICES.items())
    ]
    joined = f'label_join({" or ".join(worded)}, "notice", ": ", "notice", "sensor")'
    tidy = f'max by (instance, asset, notice) (label_replace({joined}, "notice", "$1", "notice", "(.*): "))'
    return f"topk by (instance, asset) (1, {tidy})" if first_only else tidy


def watched(of: str) -> str:
    """Of the time in which it was not known to be off. A scrape that failed counts as not watched."""

    def scrapes(series: str) -> str:
        return f"max by (instance, asset) (sum_over_time({series}[$__range]))"

    def less(state: str, kind: str) -> str:
        steps = scrapes(f'kpcamon_state{of[:-1]}, state="{state}"}}')
        blind = scrapes(f'kpcamon_notice{of[:-1]}, kind="{kind}"}}')
        return f"clamp_min({steps} - {blind} or {steps}, 0)"

    every = f"max by (instance) (count_over_time(up{AGENTS}[$__range]))"
    due = f"(-{less('off', 'running_while_off')} + on (instance) group_left {every})"
    return f"{less('scoring', 'frozen')} / {due}"


def case_start(of: str) -> str:
    return f"max by (instance, asset) (kpcamon_case_start_timestamp_seconds{of}) * 1000"


def cases_waiting(of: str) -> str:
    return f"max by (instance, asset) (kpcamon_cases_waiting{of})"


def blamed(of: str) -> str:
    """Under an alarm or a warning. An asset that is not scoring has the sensor that raised its alarm."""
    now = f"topk by (instance, asset) (1, kpcamon_contribution_ratio{of})"
    then = f"topk by (instance, asset) (1, kpcamon_last_alarm_timestamp_seconds{of}) * NaN"
    return (
        f"({now} and on (instance, asset) (kpcamon_alarm + kpcamon_warning > 0 or kpcamon_alarm == 1)) "
        f"or on (instance, asset) ({then} and on (instance, asset) kpcamon_alarm == 1)"
    )


def or_else(expr: str, label: str, text: str) -> str:
    """Say in words why an asset has no such series; "No data" then always means a fault in the pipeline."""
    filler = f'label_replace(kpcamon_alarm{ASSET} * NaN, "{label}", "{text}", "", "")'
    return f"{expr} or on (instance, asset) {filler}"
