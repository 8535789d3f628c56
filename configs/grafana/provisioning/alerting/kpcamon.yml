# Made from configs/prometheus/kpcamon-rules.yml by `make configs`.
# Install this only if Grafana is to send the notifications: with both sets, each alert comes twice.
apiVersion: 1
groups:
- name: kpcamon
  interval: 10s
  rules:
  - uid: KpcamonAbnormal
    title: KpcamonAbnormal
    condition: firing
    data:
    - refId: A
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: "group without () (\nlast_over_time(kpcamon_alarm[21m]) == 1\nor group without (sensor) (\n  last_over_time(kpcamon_last_alarm_timestamp_seconds[6m])\n  unless last_over_time(kpcamon_last_alarm_timestamp_seconds[6m])\n    == on (job, instance, asset, sensor) group_left\n    max by (job, instance, asset, sensor) (last_over_time(kpcamon_last_alarm_timestamp_seconds[25h] offset 6m))\n)\nor increase(kpcamon_alarms_total[1m]) > 0\nor group without (alertname, alertstate, severity) (ALERTS{alertname=\"KpcamonAbnormal\", alertstate=\"firing\"})\n  and on (job, instance) last_over_time(up[6m]) == 0\n)"
        instant: true
        range: false
    - refId: B
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        expr: (kpcamon_sensor_value and topk by (job, instance, asset) (1, kpcamon_contribution_ratio) and on (job, instance, asset) kpcamon_alarm == 1) or on () vector(0)
        instant: true
        range: false
    - refId: C
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: C
        expr: (kpcamon_sensor_expected and topk by (job, instance, asset) (1, kpcamon_contribution_ratio) and on (job, instance, asset) kpcamon_alarm == 1) or on () vector(0)
        instant: true
        range: false
    - refId: D
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: D
        expr: (kpcamon_fixed_limit_broken) or on () vector(0)
        instant: true
        range: false
    - refId: E
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: E
        expr: (kpcamon_mode and on (job, instance, asset) kpcamon_alarm == 1) or on () vector(0)
        instant: true
        range: false
    - refId: F
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: F
        expr: (kpcamon_severity and kpcamon_alarm == 1) or on () vector(0)
        instant: true
        range: false
    - refId: G
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: G
        expr: ((topk by (job, instance, asset) (1, last_over_time(kpcamon_last_alarm_timestamp_seconds[15m])) or last_over_time(kpcamon_last_alarm_timestamp_seconds[15m]) unless last_over_time(kpcamon_last_alarm_timestamp_seconds[15m]) == on (job, instance, asset, sensor) group_left max by (job, instance, asset, sensor) (last_over_time(kpcamon_last_alarm_timestamp_seconds[25h] offset 6m))) unless (topk by (job, instance, asset) (1, kpcamon_contribution_ratio) and on (job, instance, asset) kpcamon_alarm == 1)) or on () vector(0)
        instant: true
        range: false
    - refId: H
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: H
        expr: (kpcamon_state == 1 and kpcamon_state{state=`off`} and on (job, instance, asset) last_over_time(kpcamon_alarm[15m]) == 1) or on () vector(0)
        instant: true
        range: false
    - refId: I
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: I
        expr: (kpcamon_state == 1 and kpcamon_state{state=~`stale|warming_up`} and on (job, instance, asset) last_over_time(kpcamon_alarm[15m]) == 1) or on () vector(0)
        instant: true
        range: false
    - refId: J
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: J
        expr: (kpcamon_notice and kpcamon_notice{kind=`needs_baseline`}) or on () vector(0)
        instant: true
        range: false
    - refId: K
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: K
        expr: (kpcamon_alarm == 0) or on () vector(0)
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.asset }} is behaving abnormally'
      description: '{{ $labels.asset }} has left its healthy behaviour. {{- with and $values.B.Labels.asset $values.B }} Most to blame: {{ .Labels.sensor }}, which reads {{ printf "%.6g" .Value }}{{ end }} {{- with and $values.C.Labels.asset $values.C }} where {{ printf "%.6g" .Value }} is expected.{{ end }} {{- with and $values.D.Labels.asset $values.D }} It has broken the fixed limit {{ .Labels.limit }}.{{ end }} {{- with and $values.E.Labels.asset $values.E }} Likeliest fault mode: {{ .Labels.mode }}.{{ end }} {{- with and $values.F.Labels.asset $values.F }} Severity is {{ printf "%.1f" .Value }}, where 1 is the limit.{{ end }} {{- with and $values.G.Labels.asset $values.G }} An alarm was raised by {{ .Labels.sensor }}.{{ end }} {{- with and $values.H.Labels.asset $values.H }} The machine has stopped; the alarm stands until it runs and is scored as healthy.{{ end }} {{- with and $values.I.Labels.asset $values.I }} It is now {{ .Labels.state }}; the alarm stands until it is scored as healthy.{{
        end }} {{- with and $values.J.Labels.asset $values.J }} It has no baseline of its own yet, so this may be only how it differs from its sisters.{{ end }} {{- with and $values.K.Labels.asset $values.K }} The alarm has cleared again.{{ end }}'
  - uid: KpcamonAnotherAlarm
    title: KpcamonAnotherAlarm
    condition: firing
    data:
    - refId: A
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: "group without () (\n(\n  last_over_time(kpcamon_last_alarm_timestamp_seconds[1m])\n    unless on (job, instance, asset, sensor) topk by (job, instance, asset) (\n      1, last_over_time(kpcamon_last_alarm_timestamp_seconds[25h] offset 1m)\n    )\n    unless last_over_time(kpcamon_last_alarm_timestamp_seconds[1m])\n      == on (job, instance, asset, sensor) group_left\n      max by (job, instance, asset, sensor) (last_over_time(kpcamon_last_alarm_timestamp_seconds[25h] offset 1m))\n)\nand on (job, instance, asset) ALERTS{alertname=\"KpcamonAbnormal\", alertstate=\"firing\"} offset 1m\nor group without (alertname, alertstate, severity) (\n  ALERTS{alertname=\"KpcamonAnotherAlarm\", alertstate=\"firing\"}\n  unless ALERTS{alertname=\"KpcamonAnotherAlarm\", alertstate=\"firing\"} offset 6m\n)\n)"
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.asset }} has raised another alarm'
      description: Its earlier alarm cleared, and {{ $labels.sensor }} has raised a new one.
  - uid: KpcamonWorsening
    title: KpcamonWorsening
    condition: firing
    data:
    - refId: A
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: "group without () (\nlast_over_time(kpcamon_alarm_news[11m])\nor group without (alertname, alertstate, severity) (ALERTS{alertname=\"KpcamonWorsening\", alertstate=\"firing\"})\n  and on (job, instance) last_over_time(up[6m]) == 0\n)"
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.asset }} has got worse under its alarm'
      description: '{{ if eq $labels.reason "severity" }}Severity has grown at least threefold. Most to blame: {{ $labels.sensor }}.{{ else if eq $labels.reason "fixed_limit" }}{{ $labels.sensor }} has broken a fixed limit. {{- else }}{{ $labels.sensor }} has gone wrong too.{{ end }}'
  - uid: KpcamonDrifting
    title: KpcamonDrifting
    condition: firing
    data:
    - refId: A
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: "group without () (\nlast_over_time(kpcamon_warning[21m]) == 1\nor group without (alertname, alertstate, severity) (ALERTS{alertname=\"KpcamonDrifting\", alertstate=\"firing\"})\n  and on (job, instance) last_over_time(up[6m]) == 0\n)"
        instant: true
        range: false
    - refId: B
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        expr: (100 * kpcamon_drift / kpcamon_drift_limit) or on () vector(0)
        instant: true
        range: false
    - refId: C
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: C
        expr: (kpcamon_drift_time_to_limit_seconds > 0) or on () vector(0)
        instant: true
        range: false
    - refId: D
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: D
        expr: (topk by (job, instance, asset) (1, kpcamon_contribution_ratio)) or on () vector(0)
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.asset }} is drifting from its healthy behaviour'
      description: '{{ $labels.asset }} has moved from its trained baseline. {{- with and $values.B.Labels.asset $values.B }} Drift is at {{ printf "%.0f" .Value }}% of its limit.{{ end }} {{- with and $values.C.Labels.asset $values.C }} At this rate it gets there in {{ humanizeDuration .Value }}.{{ end }} {{- with and $values.D.Labels.asset $values.D }} Look first at {{ .Labels.sensor }}.{{ end }}'
  - uid: KpcamonBlind
    title: KpcamonBlind
    condition: firing
    data:
    - refId: A
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: "group without () (\nlast_over_time(kpcamon_notice{kind=~\"running_while_off|frozen\"}[11m])\nor group without (alertname, alertstate, severity) (ALERTS{alertname=\"KpcamonBlind\", alertstate=\"firing\"})\n  and on (job, instance) last_over_time(up[6m]) == 0\n)"
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.asset }} is not being watched'
      description: '{{ if eq $labels.kind "frozen" }}Its readings have stopped changing. Check the publisher. {{- else }}It counts as off, but its other sensors read as when it runs. Check the tags in its off condition.{{ end }}{{ with $labels.sensor }} Look first at {{ . }}.{{ end }}'
  - uid: KpcamonNeedsBaseline
    title: KpcamonNeedsBaseline
    condition: firing
    data:
    - refId: A
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: "group without () (\nlast_over_time(kpcamon_notice{kind=\"needs_baseline\"}[11m])\nor group without (alertname, alertstate, severity) (ALERTS{alertname=\"KpcamonNeedsBaseline\", alertstate=\"firing\"})\n  and on (job, instance) last_over_time(up[6m]) == 0\n)"
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.asset }} needs a baseline of its own'
      description: It is judged by a model that it shares with its sisters, which can raise false alarms or miss a small fault. If the machine is sound, run `kpcamon-agent accept` for it at {{ $labels.instance }}, or `accept --new` for all such machines.
  - uid: KpcamonRetrainDue
    title: KpcamonRetrainDue
    condition: firing
    data:
    - refId: A
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: "group without () (\ngroup without (sensor) (last_over_time(kpcamon_notice{kind=\"retrain_due\"}[11m]))\nor group without (alertname, alertstate, severity) (ALERTS{alertname=\"KpcamonRetrainDue\", alertstate=\"firing\"})\n  and on (job, instance) last_over_time(up[6m]) == 0\n)"
        instant: true
        range: false
    - refId: B
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        expr: (kpcamon_notice and kpcamon_notice{kind=`retrain_due`,sensor!=``}) or on () vector(0)
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.asset }} needs a new model'
      description: It has spent much of its recent time in conditions that its model does not know, where only a gross fault alarms. {{- with and $values.B.Labels.asset $values.B }} The sensor that is outside what the model knows is {{ .Labels.sensor }}.{{ end }} Run `kpcamon-agent export` at {{ $labels.instance }}, and `kpcamon retrain` on the result.
  - uid: KpcamonNotice
    title: KpcamonNotice
    condition: firing
    data:
    - refId: A
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: "group without () (\nlast_over_time(kpcamon_notice{kind!~\"running_while_off|frozen|needs_baseline|retrain_due\"}[11m])\nor group without (alertname, alertstate, severity) (ALERTS{alertname=\"KpcamonNotice\", alertstate=\"firing\"})\n  and on (job, instance) last_over_time(up[6m]) == 0\n)"
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: info
    annotations:
      summary: '{{ $labels.asset }} has the notice {{ $labels.kind }}'
      description: '{{ if eq $labels.kind "setting_changed" }}A setting that was constant in training has moved. {{- else if eq $labels.kind "outside_experience" }}It runs in conditions that its history lacks. {{- else if eq $labels.kind "appears_off" }}It seems to have stopped, so it is not scored. If it is running, check its sensors. If it has stopped, train it with an off condition. {{- else }}Its live data differs from its history, and the agent''s log says how.{{ end }} {{- with $labels.sensor }} This concerns {{ . }}.{{ end }} {{- if eq $labels.kind "setting_changed" "outside_experience" "feed_differs" }} If it lasts, train again on recent data.{{ end }}'
  - uid: KpcamonNotScoring
    title: KpcamonNotScoring
    condition: firing
    data:
    - refId: A
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: "group without () (\n(\n  sum without (state) (last_over_time(kpcamon_state{state=~\"stale|warming_up\"}[6m])) == 1\n  or sum without (state) (avg_over_time(kpcamon_state{state=~\"stale|warming_up\"}[30m])) > 0.25\n  and sum without (state) (max_over_time(kpcamon_state{state=~\"stale|warming_up\"}[10m])) > 0\n  and ignoring (state) kpcamon_state offset 15m\n)\nand ignoring (state) (\n  max_over_time(kpcamon_state{state=\"stale\"}[1h]) == 1\n  or avg_over_time(kpcamon_state{state=\"warming_up\"}[3h]) > 0.9 and kpcamon_state offset 3h\n)\nor group without (alertname, alertstate, severity) (ALERTS{alertname=\"KpcamonNotScoring\", alertstate=\"firing\"})\n  and on (job, instance) last_over_time(up[6m]) == 0\n)"
        instant: true
        range: false
    - refId: B
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        expr: (kpcamon_state == 1) or on () vector(0)
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 5m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.asset }} is not being monitored'
      description: The agent at {{ $labels.instance }} cannot score {{ $labels.asset }}, so a fault would go unseen. {{- with and $values.B.Labels.asset $values.B }} Its state is {{ .Labels.state }}.{{ end }} Run `kpcamon-agent probe` there to see which sensors are missing.
  - uid: KpcamonSensorLost
    title: KpcamonSensorLost
    condition: firing
    data:
    - refId: A
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: "group without () (\ncount_over_time(kpcamon_sensor_estimated[15m])\n/ ignoring (sensor) group_left count_over_time(kpcamon_alarm[15m]) > 0.5\nunless last_over_time(kpcamon_mute_end_timestamp_seconds[15m])\nor group without (alertname, alertstate, severity) (ALERTS{alertname=\"KpcamonSensorLost\", alertstate=\"firing\"})\n  and on (job, instance) last_over_time(up[6m]) == 0\n)"
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 5m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.asset }} has lost its sensor {{ $labels.sensor }}'
      description: '{{ $labels.sensor }} gives no usable value. {{ $labels.asset }} is still scored, with that sensor estimated from the others, but a fault that shows only there would go unseen.'
  - uid: KpcamonNoAssets
    title: KpcamonNoAssets
    condition: firing
    data:
    - refId: A
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: 'group without () (

          last_over_time(kpcamon_mqtt_connected[11m]) unless on (job, instance) last_over_time(kpcamon_state[11m])

          )'
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 15m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: The agent at {{ $labels.instance }} monitors nothing
      description: No message has matched the topics in its config. Run `kpcamon-agent probe` there.
  - uid: KpcamonBrokerLost
    title: KpcamonBrokerLost
    condition: firing
    data:
    - refId: A
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: 'group without () (

          (avg_over_time(kpcamon_mqtt_connected[2m]) or avg_over_time(kpcamon_mqtt_connected[6m])) < 0.5

          )'
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 1m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: critical
    annotations:
      summary: The agent at {{ $labels.instance }} has lost its MQTT broker
      description: It keeps trying, and sees none of its machines meanwhile. `journalctl -u kpcamon-agent` gives the reason.
  - uid: KpcamonAgentDown
    title: KpcamonAgentDown
    condition: firing
    data:
    - refId: A
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: 'group without () (

          (avg_over_time(up{job=~"kpcamon.*"}[2m]) or avg_over_time(up{job=~"kpcamon.*"}[6m])) < 0.5

          or absent(up{job=~"kpcamon.*"})

          )'
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 1m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: critical
    annotations:
      summary: The kpcamon agent{{ with $labels.instance }} at {{ . }}{{ end }} is down
      description: '{{ if $labels.instance }}Prometheus cannot read its metrics, so no alarm from it can reach you. Run `systemctl status kpcamon-agent` there.{{ else }}Prometheus has no target in a job whose name starts with kpcamon.{{ end }}'
  - uid: KpcamonReloadFailed
    title: KpcamonReloadFailed
    condition: firing
    data:
    - refId: A
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: 'group without () (

          last_over_time(kpcamon_config_last_reload_successful[11m]) == 0

          )'
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 1m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: The agent at {{ $labels.instance }} refused its new config
      description: It still runs the old config and models, but would not start again with the new ones. `journalctl -u kpcamon-agent` names the mistake.
  - uid: KpcamonNotPublishing
    title: KpcamonNotPublishing
    condition: firing
    data:
    - refId: A
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: 'group without () (

          avg_over_time(kpcamon_mqtt_publishing[11m]) < 0.5 * avg_over_time(kpcamon_mqtt_connected[11m])

          )'
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 6m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: The agent at {{ $labels.instance }} cannot publish its verdicts
      description: Monitoring goes on, but what reads mqtt.publish_to hears of no alarm. `journalctl -u kpcamon-agent` gives the broker's reason.
  - uid: KpcamonDropping
    title: KpcamonDropping
    condition: firing
    data:
    - refId: A
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: "group without () (\n(\n  increase(kpcamon_messages_dropped_total{reason!~\"duplicate|empty|no_value|other_machine|protocol|retained|unknown_topic\"}[11m]) > 0\n  unless increase(kpcamon_messages_dropped_total[11m])\n    < ignoring (reason) group_left 0.001 * increase(kpcamon_messages_total[11m])\n)\nand (\n  increase(kpcamon_messages_dropped_total[11m]) >= 100\n  or increase(kpcamon_messages_dropped_total[11m] offset 15m) > 0\n)\nor (\n  last_over_time(kpcamon_messages_dropped_total{reason=~\"backlog|broker_queue\"}[11m]) > 0\n  unless last_over_time(kpcamon_messages_dropped_total{reason=~\"backlog|broker_queue\"}[11m])\n    == on (job, instance, reason) group_left\n    max by (job, instance, reason) (last_over_time(kpcamon_messages_dropped_total{reason=~\"backlog|broker_queue\"}[25h] offset 11m))\n)\n)"
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: The agent at {{ $labels.instance }} is losing data as {{ $labels.reason }}
      description: A fault in that data would go unseen. `journalctl -u kpcamon-agent` gives an example.
  - uid: KpcamonBacklogFull
    title: KpcamonBacklogFull
    condition: firing
    data:
    - refId: A
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: 'group without () (

          increase(kpcamon_backlog_full_total[11m]) > 0

          or min_over_time(kpcamon_backlog_messages[15m]) > 1000 and last_over_time(kpcamon_backlog_messages[6m] offset 15m)

          )'
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: The agent at {{ $labels.instance }} cannot keep up
      description: Its alarms come late, and the broker may be dropping messages. If this keeps coming, split its assets across agents.
  - uid: KpcamonStateNotSaved
    title: KpcamonStateNotSaved
    condition: firing
    data:
    - refId: A
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: 'group without () (

          increase(kpcamon_state_errors_total{operation="write"}[11m]) > 0

          )'
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: The agent at {{ $labels.instance }} cannot save its state
      description: A restart would forget its alarms. Make room on its disk. `journalctl -u kpcamon-agent` gives the reason.
  - uid: KpcamonStateUnreadable
    title: KpcamonStateUnreadable
    condition: firing
    data:
    - refId: A
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: 'group without () (

          last_over_time(kpcamon_unreadable_file[11m])

          )'
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: The agent at {{ $labels.instance }} cannot read a file that it saved
      description: The file is {{ $labels.file }}. An alarm, a verdict or an accepted baseline may have been lost with it, so look at that machine. `journalctl -u kpcamon-agent` says how to end this alert.
  - uid: KpcamonPrometheusUnreachable
    title: KpcamonPrometheusUnreachable
    condition: firing
    data:
    - refId: A
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: 'group without () (

          vector(1) < 0

          )'
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 1m
    noDataState: OK
    execErrState: Alerting
    labels:
      severity: critical
    annotations:
      summary: Grafana cannot reach the Prometheus that watches kpcamon
      description: No new alarm can reach you. The other alerts keep their last state meanwhile.
  orgId: 1
  folder: kpcamon
