# Alert rules for kpcamon. docs/alerts.md says what each one means and what to do about it.
#
# What changes while an alert lasts (the sensor to blame, the fault mode) is looked up for its text
# and is never a label, or each change would end the alert and begin another. `%q` quotes the names,
# which may come from MQTT topics, so that they cannot alter the query.
#
# The ranges suit any scrape interval up to 5 minutes. One of 6 minutes then holds a sample, one of
# 11 minutes outlasts a failed scrape, and one of 21 minutes an outage of a quarter of an hour.
#
# Each alert about a machine ends with the same two lines. They keep it firing while its agent cannot
# be scraped, since silence is no recovery.
groups:
  - name: kpcamon
    interval: 10s
    rules:
      # No `for`: the agent has applied persistence already. An alarm that no scrape saw standing still
      # leaves the time at which it was raised. That counts for 6 minutes from when Prometheus first sees
      # it, so no two clocks need agree. The agent shows that time for a day, and it is compared without
      # the target's own labels, which may have been edited. An agent older than 0.2 has only the counter.
      - alert: KpcamonAbnormal
        expr: |-
          last_over_time(kpcamon_alarm[21m]) == 1
          or group without (sensor) (
            last_over_time(kpcamon_last_alarm_timestamp_seconds[6m])
            unless last_over_time(kpcamon_last_alarm_timestamp_seconds[6m])
              == on (job, instance, asset, sensor) group_left
              max by (job, instance, asset, sensor) (last_over_time(kpcamon_last_alarm_timestamp_seconds[25h] offset 6m))
          )
          or increase(kpcamon_alarms_total[1m]) > 0
          or group without (alertname, alertstate, severity) (ALERTS{alertname="KpcamonAbnormal", alertstate="firing"})
            and on (job, instance) last_over_time(up[6m]) == 0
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
            {{- range query (printf "kpcamon_fixed_limit_broken%[1]s" $this) }}
            It has broken the fixed limit {{ .Labels.limit }}.{{ end }}
            {{- range query (printf "kpcamon_mode%[1]s and on (job, instance, asset) kpcamon_alarm%[1]s == 1" $this) }}
            Likeliest fault mode: {{ .Labels.mode }}.{{ end }}
            {{- range query (printf "kpcamon_severity%[1]s and kpcamon_alarm%[1]s == 1" $this) }}
            Severity is {{ printf "%.1f" .Value }}, where 1 is the limit.{{ end }}
            {{- range query (printf "(topk by (job, instance, asset) (1, last_over_time(kpcamon_last_alarm_timestamp_seconds%[1]s[15m])) or last_over_time(kpcamon_last_alarm_timestamp_seconds%[1]s[15m]) unless last_over_time(kpcamon_last_alarm_timestamp_seconds%[1]s[15m]) == on (job, instance, asset, sensor) group_left max by (job, instance, asset, sensor) (last_over_time(kpcamon_last_alarm_timestamp_seconds%[1]s[25h] offset 6m))) unless (topk by (job, instance, asset) (1, kpcamon_contribution_ratio%[1]s) and on (job, instance, asset) kpcamon_alarm%[1]s == 1)" $this) }}
            An alarm was raised by {{ .Labels.sensor }}.{{ end }}
            {{- range query (printf "kpcamon_state%[1]s == 1 and kpcamon_state{state=`off`} and on (job, instance, asset) last_over_time(kpcamon_alarm%[1]s[15m]) == 1" $this) }}
            The machine has stopped; the alarm stands until it runs and is scored as healthy.{{ end }}
            {{- range query (printf "kpcamon_state%[1]s == 1 and kpcamon_state{state=~`stale|warming_up`} and on (job, instance, asset) last_over_time(kpcamon_alarm%[1]s[15m]) == 1" $this) }}
            It is now {{ .Labels.state }}; the alarm stands until it is scored as healthy.{{ end }}
            {{- range query (printf "kpcamon_notice%[1]s and kpcamon_notice{kind=`needs_baseline`}" $this) }}
            It has no baseline of its own yet, so this may be only how it differs from its sisters.{{ end }}
            {{- range query (printf "kpcamon_alarm%[1]s == 0" $this) }}
            The alarm has cleared again.{{ end }}

      # A new alarm makes no new KpcamonAbnormal while that still fires for an earlier one. This begins in
      # the minute in which Prometheus learns of such an alarm on another sensor, and lasts for 6 minutes.
      - alert: KpcamonAnotherAlarm
        expr: |-
          (
            last_over_time(kpcamon_last_alarm_timestamp_seconds[1m])
              unless on (job, instance, asset, sensor) topk by (job, instance, asset) (
                1, last_over_time(kpcamon_last_alarm_timestamp_seconds[25h] offset 1m)
              )
              unless last_over_time(kpcamon_last_alarm_timestamp_seconds[1m])
                == on (job, instance, asset, sensor) group_left
                max by (job, instance, asset, sensor) (last_over_time(kpcamon_last_alarm_timestamp_seconds[25h] offset 1m))
          )
          and on (job, instance, asset) ALERTS{alertname="KpcamonAbnormal", alertstate="firing"} offset 1m
          or group without (alertname, alertstate, severity) (
            ALERTS{alertname="KpcamonAnotherAlarm", alertstate="firing"}
            unless ALERTS{alertname="KpcamonAnotherAlarm", alertstate="firing"} offset 6m
          )
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.asset }} has raised another alarm"
          description: >-
            Its earlier alarm cleared, and {{ $labels.sensor }} has raised a new one.

      # It has a name of its own, and a number for each piece of news, so that no earlier silence hides it.
      - alert: KpcamonWorsening
        expr: |-
          last_over_time(kpcamon_alarm_news[11m])
          or group without (alertname, alertstate, severity) (ALERTS{alertname="KpcamonWorsening", alertstate="firing"})
            and on (job, instance) last_over_time(up[6m]) == 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.asset }} has got worse under its alarm"
          description: >-
            {{ if eq $labels.reason "severity" }}Severity has grown at least threefold. Most to blame:
            {{ $labels.sensor }}.{{ else if eq $labels.reason "fixed_limit" }}{{ $labels.sensor }} has broken a fixed limit.
            {{- else }}{{ $labels.sensor }} has gone wrong too.{{ end }}

      - alert: KpcamonDrifting
        expr: |-
          last_over_time(kpcamon_warning[21m]) == 1
          or group without (alertname, alertstate, severity) (ALERTS{alertname="KpcamonDrifting", alertstate="firing"})
            and on (job, instance) last_over_time(up[6m]) == 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.asset }} is drifting from its healthy behaviour"
          description: >-
            {{ $this := printf "{job=%q,instance=%q,asset=%q}" $labels.job $labels.instance $labels.asset -}}
            {{ $labels.asset }} has moved from its trained baseline.
            {{- range query (printf "100 * kpcamon_drift%[1]s / kpcamon_drift_limit%[1]s" $this) }}
            Drift is at {{ printf "%.0f" .Value }}% of its limit.{{ end }}
            {{- range query (printf "kpcamon_drift_time_to_limit_seconds%[1]s > 0" $this) }}
            At this rate it gets there in {{ humanizeDuration .Value }}.{{ end }}
            {{- range query (printf "topk by (job, instance, asset) (1, kpcamon_contribution_ratio%[1]s)" $this) }}
            Look first at {{ .Labels.sensor }}.{{ end }}

      - alert: KpcamonBlind
        expr: |-
          last_over_time(kpcamon_notice{kind=~"running_while_off|frozen"}[11m])
          or group without (alertname, alertstate, severity) (ALERTS{alertname="KpcamonBlind", alertstate="firing"})
            and on (job, instance) last_over_time(up[6m]) == 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.asset }} is not being watched"
          description: >-
            {{ if eq $labels.kind "frozen" }}Its readings have stopped changing. Check the publisher.
            {{- else }}It counts as off, but its other sensors read as when it runs. Check the tags in its
            off condition.{{ end }}{{ with $labels.sensor }} Look first at {{ . }}.{{ end }}

      - alert: KpcamonNeedsBaseline
        expr: |-
          last_over_time(kpcamon_notice{kind="needs_baseline"}[11m])
          or group without (alertname, alertstate, severity) (ALERTS{alertname="KpcamonNeedsBaseline", alertstate="firing"})
            and on (job, instance) last_over_time(up[6m]) == 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.asset }} needs a baseline of its own"
          description: >-
            It is judged by a model that it shares with its sisters, which can raise false alarms or miss a
            small fault. If the machine is sound, run `kpcamon-agent accept` for it at {{ $labels.instance }},
            or `accept --new` for all such machines.

      # The sensor that is furthest out may change from hour to hour, so it is looked up and is no label.
      - alert: KpcamonRetrainDue
        expr: |-
          group without (sensor) (last_over_time(kpcamon_notice{kind="retrain_due"}[11m]))
          or group without (alertname, alertstate, severity) (ALERTS{alertname="KpcamonRetrainDue", alertstate="firing"})
            and on (job, instance) last_over_time(up[6m]) == 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.asset }} needs a new model"
          description: >-
            {{ $this := printf "{job=%q,instance=%q,asset=%q}" $labels.job $labels.instance $labels.asset -}}
            It has spent much of its recent time in conditions that its model does not know, where only a
            gross fault alarms.
            {{- range query (printf "kpcamon_notice%[1]s and kpcamon_notice{kind=`retrain_due`,sensor!=``}" $this) }}
            The sensor that is outside what the model knows is {{ .Labels.sensor }}.{{ end }}
            Run `kpcamon-agent export` at {{ $labels.instance }}, and `kpcamon retrain` on the result.

      - alert: KpcamonNotice
        expr: |-
          last_over_time(kpcamon_notice{kind!~"running_while_off|frozen|needs_baseline|retrain_due"}[11m])
          or group without (alertname, alertstate, severity) (ALERTS{alertname="KpcamonNotice", alertstate="firing"})
            and on (job, instance) last_over_time(up[6m]) == 0
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.asset }} has the notice {{ $labels.kind }}"
          description: >-
            {{ if eq $labels.kind "setting_changed" }}A setting that was constant in training has moved.
            {{- else if eq $labels.kind "outside_experience" }}It runs in conditions that its history lacks.
            {{- else if eq $labels.kind "appears_off" }}It seems to have stopped, so it is not scored.
            If it is running, check its sensors. If it has stopped, train it with an off condition.
            {{- else }}Its live data differs from its history, and the agent's log says how.{{ end }}
            {{- with $labels.sensor }} This concerns {{ . }}.{{ end }}
            {{- if eq $labels.kind "setting_changed" "outside_experience" "feed_differs" }} If it lasts, train again on recent data.{{ end }}

      # Stale and warming up count as one. An asset that is scored now and then is judged by the share of
      # the time that it is not. A first warm-up is excused for three hours, which slow data can need.
      - alert: KpcamonNotScoring
        expr: |-
          (
            sum without (state) (last_over_time(kpcamon_state{state=~"stale|warming_up"}[6m])) == 1
            or sum without (state) (avg_over_time(kpcamon_state{state=~"stale|warming_up"}[30m])) > 0.25
            and sum without (state) (max_over_time(kpcamon_state{state=~"stale|warming_up"}[10m])) > 0
            and ignoring (state) kpcamon_state offset 15m
          )
          and ignoring (state) (
            max_over_time(kpcamon_state{state="stale"}[1h]) == 1
            or avg_over_time(kpcamon_state{state="warming_up"}[3h]) > 0.9 and kpcamon_state offset 3h
          )
          or group without (alertname, alertstate, severity) (ALERTS{alertname="KpcamonNotScoring", alertstate="firing"})
            and on (job, instance) last_over_time(up[6m]) == 0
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

      # By share of the time, so that a sensor that keeps dropping out is reported too. A muted sensor is
      # estimated as well, on purpose.
      - alert: KpcamonSensorLost
        expr: |-
          count_over_time(kpcamon_sensor_estimated[15m])
          / ignoring (sensor) group_left count_over_time(kpcamon_alarm[15m]) > 0.5
          unless last_over_time(kpcamon_mute_end_timestamp_seconds[15m])
          or group without (alertname, alertstate, severity) (ALERTS{alertname="KpcamonSensorLost", alertstate="firing"})
            and on (job, instance) last_over_time(up[6m]) == 0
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
        expr: last_over_time(kpcamon_mqtt_connected[11m]) unless on (job, instance) last_over_time(kpcamon_state[11m])
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The agent at {{ $labels.instance }} monitors nothing"
          description: >-
            No message has matched the topics in its config. Run `kpcamon-agent probe` there.

      # By share of the time, so that a link that keeps dropping is reported too.
      - alert: KpcamonBrokerLost
        expr: (avg_over_time(kpcamon_mqtt_connected[2m]) or avg_over_time(kpcamon_mqtt_connected[6m])) < 0.5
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
        expr: |-
          (avg_over_time(up{job=~"kpcamon.*"}[2m]) or avg_over_time(up{job=~"kpcamon.*"}[6m])) < 0.5
          or absent(up{job=~"kpcamon.*"})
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
        expr: last_over_time(kpcamon_config_last_reload_successful[11m]) == 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "The agent at {{ $labels.instance }} refused its new config"
          description: >-
            It still runs the old config and models, but would not start again with the new ones.
            `journalctl -u kpcamon-agent` names the mistake.

      # A lost broker has an alert of its own.
      - alert: KpcamonNotPublishing
        expr: avg_over_time(kpcamon_mqtt_publishing[11m]) < 0.5 * avg_over_time(kpcamon_mqtt_connected[11m])
        for: 6m
        labels:
          severity: warning
        annotations:
          summary: "The agent at {{ $labels.instance }} cannot publish its verdicts"
          description: >-
            Monitoring goes on, but what reads mqtt.publish_to hears of no alarm.
            `journalctl -u kpcamon-agent` gives the broker's reason.

      # The rules from here on have no `for`, which would hide a loss that is over within their range.
      #
      # The reasons left out are normal on a shared topic. Any other counts when it has taken over one message
      # in 1,000, either 100 at once or for a quarter of an hour. A gap from a full queue always counts. It often
      # comes before the first scrape after a restart, which `increase` would miss.
      - alert: KpcamonDropping
        expr: |-
          (
            increase(kpcamon_messages_dropped_total{reason!~"duplicate|empty|no_value|other_machine|protocol|retained|unknown_topic"}[11m]) > 0
            unless increase(kpcamon_messages_dropped_total[11m])
              < ignoring (reason) group_left 0.001 * increase(kpcamon_messages_total[11m])
          )
          and (
            increase(kpcamon_messages_dropped_total[11m]) >= 100
            or increase(kpcamon_messages_dropped_total[11m] offset 15m) > 0
          )
          or (
            last_over_time(kpcamon_messages_dropped_total{reason=~"backlog|broker_queue"}[11m]) > 0
            unless last_over_time(kpcamon_messages_dropped_total{reason=~"backlog|broker_queue"}[11m])
              == on (job, instance, reason) group_left
              max by (job, instance, reason) (last_over_time(kpcamon_messages_dropped_total{reason=~"backlog|broker_queue"}[25h] offset 11m))
          )
        labels:
          severity: warning
        annotations:
          summary: "The agent at {{ $labels.instance }} is losing data as {{ $labels.reason }}"
          description: >-
            A fault in that data would go unseen. `journalctl -u kpcamon-agent` gives an example.

      # The counter rises only when the backlog fills, and not while it stays full.
      - alert: KpcamonBacklogFull
        expr: |-
          increase(kpcamon_backlog_full_total[11m]) > 0
          or min_over_time(kpcamon_backlog_messages[15m]) > 1000 and last_over_time(kpcamon_backlog_messages[6m] offset 15m)
        labels:
          severity: warning
        annotations:
          summary: "The agent at {{ $labels.instance }} cannot keep up"
          description: >-
            Its alarms come late, and the broker may be dropping messages. If this keeps coming, split its
            assets across agents.

      - alert: KpcamonStateNotSaved
        expr: increase(kpcamon_state_errors_total{operation="write"}[11m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "The agent at {{ $labels.instance }} cannot save its state"
          description: >-
            A restart would forget its alarms. Make room on its disk. `journalctl -u kpcamon-agent` gives the reason.

      - alert: KpcamonStateUnreadable
        expr: last_over_time(kpcamon_unreadable_file[11m])
        labels:
          severity: warning
        annotations:
          summary: "The agent at {{ $labels.instance }} cannot read a file that it saved"
          description: >-
            The file is {{ $labels.file }}. An alarm, a verdict or an accepted baseline may have been lost with it,
            so look at that machine. `journalctl -u kpcamon-agent` says how to end this alert.
