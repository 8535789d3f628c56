# Alert rules for kpcamon. docs/alerts.md says what each one means and what to do about it.
#
# What changes while an alert lasts (the sensor to blame, the fault mode) is looked up for its text
# and is never a label, or each change would end the alert and begin another. `%q` quotes the names,
# which may come from MQTT topics, so that they cannot alter the query.
groups:
  - name: kpcamon
    interval: 10s
    rules:
      # No `for`: the agent has applied persistence already. The look back holds the alert through a
      # failed scrape or a restart, and the counter catches an alarm that began and ended between scrapes.
      - alert: KpcamonAbnormal
        expr: last_over_time(kpcamon_alarm[15m]) == 1 or increase(kpcamon_alarms_total[1m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.asset }} is behaving abnormally"
          description: >-
            {{ $this := printf "{job=%q,instance=%q,asset=%q}" $labels.job $labels.instance $labels.asset -}}
            {{ $labels.asset }} has left its healthy behaviour.
            {{- range query (printf "kpcamon_sensor_value%[1]s and topk by (job, instance, asset) (1, kpcamon_contribution_ratio%[1]s) and on (job, instance, asset) kpcamon_alarm%[1]s == 1" $this) }}
            Most to blame: {{ .Labels.sensor }}, which reads {{ printf "%.6g" .Value }}{{ end }}
            {{- range query (printf "kpcamon_sensor_expected%[1]s and topk by (job, instance, asset) (1, kpcamon_contribution_ratio%[1]s) and on (job, instance, asset) kpcamon_alarm%[1]s == 1" $this) }}
            where {{ printf "%.6g" .Value }} is expected.{{ end }}
            {{- range query (printf "kpcamon_mode%[1]s and on (job, instance, asset) kpcamon_alarm%[1]s == 1" $this) }}
            Likeliest fault mode: {{ .Labels.mode }}.{{ end }}
            {{- range query (printf "kpcamon_severity%[1]s and kpcamon_alarm%[1]s == 1" $this) }}
            Severity is {{ printf "%.1f" .Value }}, where 1 is the limit.{{ end }}
            {{- range query (printf "kpcamon_state%[1]s == 1 unless on (job, instance, asset) kpcamon_t2%[1]s" $this) }}
            It is now {{ .Labels.state }}; the alarm stands until it is scored as healthy.{{ end }}
            {{- range query (printf "kpcamon_alarm%[1]s == 0" $this) }}
            The alarm has cleared again.{{ end }}

      # Stale and warming up count as one, so that an asset that swings between them is reported.
      # A first warm-up is excused for three hours, which slow data can need. Off is not a fault.
      - alert: KpcamonNotScoring
        expr: |-
          sum without (state) (kpcamon_state{state=~"stale|warming_up"}) == 1
          and ignoring (state) (
            max_over_time(kpcamon_state{state="stale"}[1h]) == 1
            or min_over_time(kpcamon_state{state="warming_up"}[3h]) == 1 and kpcamon_state offset 3h
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.asset }} is not being monitored"
          description: >-
            {{ $this := printf "{job=%q,instance=%q,asset=%q}" $labels.job $labels.instance $labels.asset -}}
            The agent at {{ $labels.instance }} cannot score {{ $labels.asset }}, so a fault would go unseen.
            {{- range query (printf "kpcamon_state%[1]s == 1" $this) }}
            Its state is {{ .Labels.state }}.{{ end }}
            Run `kpcamon-agent probe` there to see which sensors are missing.

      # By share of the time, so that a sensor that keeps dropping out is reported too.
      - alert: KpcamonSensorLost
        expr: |-
          count_over_time(kpcamon_sensor_estimated[15m])
          / ignoring (sensor) group_left count_over_time(kpcamon_alarm[15m]) > 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.asset }} has lost its sensor {{ $labels.sensor }}"
          description: >-
            {{ $labels.sensor }} gives no usable value. {{ $labels.asset }} is still scored, with that
            sensor estimated from the others, but a fault that shows only there would go unseen.

      # An agent whose assets all come from {asset} topics has no series until a message matches.
      - alert: KpcamonNoAssets
        expr: kpcamon_mqtt_connected unless on (job, instance) kpcamon_state
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The agent at {{ $labels.instance }} monitors nothing"
          description: >-
            No message has matched the topics in its config. Run `kpcamon-agent probe` there.

      # By share of the time, so that a link that keeps dropping is reported too.
      - alert: KpcamonBrokerLost
        expr: avg_over_time(kpcamon_mqtt_connected[2m]) < 0.5
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The agent at {{ $labels.instance }} has lost its MQTT broker"
          description: >-
            It keeps trying, and sees none of its machines meanwhile.
            `journalctl -u kpcamon-agent` gives the reason.

      # `absent` covers a Prometheus that has these rules but no agent to scrape.
      - alert: KpcamonAgentDown
        expr: avg_over_time(up{job=~"kpcamon.*"}[2m]) < 0.5 or absent(up{job=~"kpcamon.*"})
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The kpcamon agent{{ with $labels.instance }} at {{ . }}{{ end }} is down"
          description: >-
            {{ if $labels.instance }}Prometheus cannot read its metrics, so no alarm from it can reach you.
            Run `systemctl status kpcamon-agent` there.{{ else }}Prometheus has no target in a job
            whose name starts with kpcamon.{{ end }}

      - alert: KpcamonReloadFailed
        expr: kpcamon_config_last_reload_successful == 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "The agent at {{ $labels.instance }} refused its new config"
          description: >-
            It still runs the old config and models, but would not start again with the new ones.
            `journalctl -u kpcamon-agent` names the mistake.

  # These queries read days of samples and their answer changes slowly.
  - name: kpcamon-drift
    interval: 1m
    rules:
      # Drift counts while it is over its limit or rising steadily towards it. A healthy machine does
      # both now and then, for up to about 100 windows whatever its data rate. So this asks for 80% of
      # the last hour and, where an hour has under 200 windows, of a range that has that many.
      - alert: KpcamonDrifting
        expr: |-
          avg_over_time((kpcamon_drift_time_to_limit_seconds >= bool 0 or kpcamon_drift > bool kpcamon_drift_limit)[1h:1m]) > 0.8
          and (
            increase(kpcamon_windows_total[1h:1m]) > 200
            or increase(kpcamon_windows_total[12h:10m]) > 200
            and avg_over_time((kpcamon_drift_time_to_limit_seconds >= bool 0 or kpcamon_drift > bool kpcamon_drift_limit)[12h:10m]) > 0.8
            or increase(kpcamon_windows_total[2d:30m]) > 200
            and avg_over_time((kpcamon_drift_time_to_limit_seconds >= bool 0 or kpcamon_drift > bool kpcamon_drift_limit)[2d:30m]) > 0.8
            or increase(kpcamon_windows_total[10d:2h]) > 200
            and avg_over_time((kpcamon_drift_time_to_limit_seconds >= bool 0 or kpcamon_drift > bool kpcamon_drift_limit)[10d:2h]) > 0.8
          )
          unless ignoring (state) kpcamon_state{state="off"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.asset }} is drifting from its healthy behaviour"
          description: >-
            {{ $this := printf "{job=%q,instance=%q,asset=%q}" $labels.job $labels.instance $labels.asset -}}
            {{ $labels.asset }} shows a lasting drift.
            {{- range query (printf "100 * kpcamon_drift%[1]s / kpcamon_drift_limit%[1]s" $this) }}
            It is at {{ printf "%.0f" .Value }}% of its limit.{{ end }}
            {{- range query (printf "kpcamon_drift_time_to_limit_seconds%[1]s > 0" $this) }}
            At this rate it gets there in {{ humanizeDuration .Value }}.{{ end }}
            {{- range query (printf "topk by (job, instance, asset) (1, kpcamon_contribution_ratio%[1]s)" $this) }}
            Look first at {{ .Labels.sensor }}.{{ end }}
