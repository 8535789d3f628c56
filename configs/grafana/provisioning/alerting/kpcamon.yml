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
        expr: 'group without () (

          last_over_time(kpcamon_alarm[15m]) == 1 or increase(kpcamon_alarms_total[1m]) > 0

          )'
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
        expr: (kpcamon_mode and on (job, instance, asset) kpcamon_alarm == 1) or on () vector(0)
        instant: true
        range: false
    - refId: E
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: E
        expr: (kpcamon_severity and kpcamon_alarm == 1) or on () vector(0)
        instant: true
        range: false
    - refId: F
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: F
        expr: (kpcamon_state == 1 unless on (job, instance, asset) kpcamon_t2) or on () vector(0)
        instant: true
        range: false
    - refId: G
      datasourceUid: kpcamon-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: G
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
    execErrState: Error
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.asset }} is behaving abnormally'
      description: '{{ $labels.asset }} has left its healthy behaviour. {{- with and $values.B.Labels.asset $values.B }} Most to blame: {{ .Labels.sensor }}, which reads {{ printf "%.6g" .Value }}{{ end }} {{- with and $values.C.Labels.asset $values.C }} where {{ printf "%.6g" .Value }} is expected.{{ end }} {{- with and $values.D.Labels.asset $values.D }} Likeliest fault mode: {{ .Labels.mode }}.{{ end }} {{- with and $values.E.Labels.asset $values.E }} Severity is {{ printf "%.1f" .Value }}, where 1 is the limit.{{ end }} {{- with and $values.F.Labels.asset $values.F }} It is now {{ .Labels.state }}; the alarm stands until it is scored as healthy.{{ end }} {{- with and $values.G.Labels.asset $values.G }} The alarm has cleared again.{{ end }}'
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
        expr: "group without () (\nsum without (state) (kpcamon_state{state=~\"stale|warming_up\"}) == 1\nand ignoring (state) (\n  max_over_time(kpcamon_state{state=\"stale\"}[1h]) == 1\n  or min_over_time(kpcamon_state{state=\"warming_up\"}[3h]) == 1 and kpcamon_state offset 3h\n)\n)"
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
    execErrState: Error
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
        expr: 'group without () (

          count_over_time(kpcamon_sensor_estimated[15m])

          / ignoring (sensor) group_left count_over_time(kpcamon_alarm[15m]) > 0.5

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
    for: 5m
    noDataState: OK
    execErrState: Error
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

          kpcamon_mqtt_connected unless on (job, instance) kpcamon_state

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
    execErrState: Error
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

          avg_over_time(kpcamon_mqtt_connected[2m]) < 0.5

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
    execErrState: Error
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

          avg_over_time(up{job=~"kpcamon.*"}[2m]) < 0.5 or absent(up{job=~"kpcamon.*"})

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
    execErrState: Error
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

          kpcamon_config_last_reload_successful == 0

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
    execErrState: Error
    labels:
      severity: warning
    annotations:
      summary: The agent at {{ $labels.instance }} refused its new config
      description: It still runs the old config and models, but would not start again with the new ones. `journalctl -u kpcamon-agent` names the mistake.
  orgId: 1
  folder: kpcamon
- name: kpcamon-drift
  interval: 1m
  rules:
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
        expr: "group without () (\navg_over_time((kpcamon_drift_time_to_limit_seconds >= bool 0 or kpcamon_drift > bool kpcamon_drift_limit)[1h:1m]) > 0.8\nand (\n  increase(kpcamon_windows_total[1h:1m]) > 200\n  or increase(kpcamon_windows_total[12h:10m]) > 200\n  and avg_over_time((kpcamon_drift_time_to_limit_seconds >= bool 0 or kpcamon_drift > bool kpcamon_drift_limit)[12h:10m]) > 0.8\n  or increase(kpcamon_windows_total[2d:30m]) > 200\n  and avg_over_time((kpcamon_drift_time_to_limit_seconds >= bool 0 or kpcamon_drift > bool kpcamon_drift_limit)[2d:30m]) > 0.8\n  or increase(kpcamon_windows_total[10d:2h]) > 200\n  and avg_over_time((kpcamon_drift_time_to_limit_seconds >= bool 0 or kpcamon_drift > bool kpcamon_drift_limit)[10d:2h]) > 0.8\n)\nunless ignoring (state) kpcamon_state{state=\"off\"} == 1\n)"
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
    for: 15m
    noDataState: OK
    execErrState: Error
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.asset }} is drifting from its healthy behaviour'
      description: '{{ $labels.asset }} shows a lasting drift. {{- with and $values.B.Labels.asset $values.B }} It is at {{ printf "%.0f" .Value }}% of its limit.{{ end }} {{- with and $values.C.Labels.asset $values.C }} At this rate it gets there in {{ humanizeDuration .Value }}.{{ end }} {{- with and $values.D.Labels.asset $values.D }} Look first at {{ .Labels.sensor }}.{{ end }}'
  orgId: 1
  folder: kpcamon
