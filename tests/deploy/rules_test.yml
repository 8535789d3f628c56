# Run by `promtool test rules`. Series have a sample a minute unless a test says otherwise.
rule_files: [../../configs/prometheus/kpcamon-rules.yml]
evaluation_interval: 1m

tests:
  - name: a healthy machine and one that is off raise nothing
    interval: 1m
    input_series:
      - {series: 'up{job="kpcamon",instance="gw"}', values: 1x240}
      - {series: 'kpcamon_mqtt_connected{job="kpcamon",instance="gw"}', values: 1x100 0 1x139}
      - {series: 'kpcamon_config_last_reload_successful{job="kpcamon",instance="gw"}', values: 1x240}
      - {series: 'kpcamon_alarm{job="kpcamon",instance="gw",asset="a"}', values: 0x240}
      - {series: 'kpcamon_sensor_estimated{job="kpcamon",instance="gw",asset="a",sensor="s"}', values: _x60 1 1 stale}
      - {series: 'kpcamon_state{job="kpcamon",instance="gw",asset="a",state="warming_up"}', values: 1x40 0x200}
      - {series: 'kpcamon_state{job="kpcamon",instance="gw",asset="a",state="scoring"}', values: 0x40 1x40 0x160}
      - {series: 'kpcamon_state{job="kpcamon",instance="gw",asset="a",state="stale"}', values: 0x240}
      - {series: 'kpcamon_state{job="kpcamon",instance="gw",asset="a",state="off"}', values: 0x81 1x159}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[4h])', eval_time: 4h, exp_samples: []}

  - name: abnormal fires at once, says why, and stays one alert while the blame moves
    interval: 1m
    input_series:
      - {series: 'kpcamon_alarm{job="kpcamon",instance="gw",asset="a"}', values: 0 1 1 1 stale 1 0}
      - {series: 'kpcamon_t2{job="kpcamon",instance="gw",asset="a"}', values: 1 9 9 stale}
      - {series: 'kpcamon_severity{job="kpcamon",instance="gw",asset="a"}', values: 0.2 2.54 3 stale}
      - {series: 'kpcamon_state{job="kpcamon",instance="gw",asset="a",state="scoring"}', values: 1 1 1 0}
      - {series: 'kpcamon_state{job="kpcamon",instance="gw",asset="a",state="stale"}', values: 0 0 0 1}
      - {series: 'kpcamon_contribution_ratio{job="kpcamon",instance="gw",asset="a",sensor="oil"}', values: 0.5 0.7 0.1 stale}
      - {series: 'kpcamon_sensor_value{job="kpcamon",instance="gw",asset="a",sensor="oil"}', values: 60 71.25 60 stale}
      - {series: 'kpcamon_sensor_expected{job="kpcamon",instance="gw",asset="a",sensor="oil"}', values: 60 61 60 stale}
      - {series: 'kpcamon_contribution_ratio{job="kpcamon",instance="gw",asset="a",sensor="rpm"}', values: 0.5 0.3 0.9 stale}
      - {series: 'kpcamon_sensor_value{job="kpcamon",instance="gw",asset="a",sensor="rpm"}', values: 1 1 14821 stale}
      - {series: 'kpcamon_sensor_expected{job="kpcamon",instance="gw",asset="a",sensor="rpm"}', values: 1 1 15000 stale}
      - {series: 'kpcamon_mode{job="kpcamon",instance="gw",asset="a",mode="imbalance"}', values: _ _ 1 stale}
      # The same name on another gateway is another machine.
      - {series: 'kpcamon_alarm{job="kpcamon",instance="other",asset="a"}', values: 0x6}
      - {series: 'kpcamon_contribution_ratio{job="kpcamon",instance="other",asset="a",sensor="x"}', values: 1x6}
      - {series: 'kpcamon_sensor_value{job="kpcamon",instance="other",asset="a",sensor="x"}', values: 1x6}
    alert_rule_test:
      - {alertname: KpcamonAbnormal, eval_time: 0m, exp_alerts: []}
      - alertname: KpcamonAbnormal
        eval_time: 1m
        exp_alerts:
          - exp_labels: &critical {severity: critical, job: kpcamon, instance: gw, asset: a}
            exp_annotations:
              summary: &abnormal a is behaving abnormally
              description: >-
                a has left its healthy behaviour. Most to blame: oil, which reads 71.25 where 61 is expected.
                Severity is 2.5, where 1 is the limit.
      - alertname: KpcamonAbnormal
        eval_time: 2m
        exp_alerts:
          - exp_labels: *critical
            exp_annotations:
              summary: *abnormal
              description: >-
                a has left its healthy behaviour. Most to blame: rpm, which reads 14821 where 15000 is expected.
                Likeliest fault mode: imbalance. Severity is 3.0, where 1 is the limit.
      - alertname: KpcamonAbnormal
        eval_time: 4m  # the asset has gone stale, and this scrape failed
        exp_alerts:
          - exp_labels: *critical
            exp_annotations:
              summary: *abnormal
              description: >-
                a has left its healthy behaviour. It is now stale; the alarm stands until it is scored as healthy.
      - {alertname: KpcamonAbnormal, eval_time: 6m, exp_alerts: []}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="KpcamonAbnormal"}[10m])
        eval_time: 6m
        exp_samples:
          - labels: '{alertname="KpcamonAbnormal",alertstate="firing",severity="critical",job="kpcamon",instance="gw",asset="a"}'
            value: 5

  - name: an alarm between two scrapes is not lost
    interval: 15s
    input_series:
      - {series: 'kpcamon_alarm{job="kpcamon",instance="gw",asset="a"}', values: 0x12}
      - {series: 'kpcamon_alarms_total{job="kpcamon",instance="gw",asset="a"}', values: 3 3 3 4x9}
    alert_rule_test:
      - alertname: KpcamonAbnormal
        eval_time: 1m
        exp_alerts:
          - exp_labels: *critical
            exp_annotations:
              summary: *abnormal
              description: a has left its healthy behaviour. The alarm has cleared again.
      - {alertname: KpcamonAbnormal, eval_time: 2m, exp_alerts: []}

  - name: names stay text
    interval: 1m
    input_series:
      - {series: 'kpcamon_alarm{job="kpcamon",instance="gw",asset="6\" \\ 5%s {{ . }} é\"}"}', values: "1"}
      - {series: 'kpcamon_mode{job="kpcamon",instance="gw",asset="6\" \\ 5%s {{ . }} é\"}",mode="{{ 1 }}"}', values: "1"}
    alert_rule_test:
      - alertname: KpcamonAbnormal
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: critical, job: kpcamon, instance: gw, asset: '6" \ 5%s {{ . }} é"}'}
            exp_annotations:
              summary: 6" \ 5%s {{ . }} é"} is behaving abnormally
              description: '6" \ 5%s {{ . }} é"} has left its healthy behaviour. Likeliest fault mode: {{ 1 }}.'

  - name: an asset that swings between stale and warming up is not scoring
    interval: 1m
    input_series:
      - {series: 'kpcamon_state{job="kpcamon",instance="gw",asset="a",state="stale"}', values: 0 1 0 1 0 1 1 0}
      - {series: 'kpcamon_state{job="kpcamon",instance="gw",asset="a",state="warming_up"}', values: 0 0 1 0 1 0 0 0}
    alert_rule_test:
      - {alertname: KpcamonNotScoring, eval_time: 5m, exp_alerts: []}
      - alertname: KpcamonNotScoring
        eval_time: 6m
        exp_alerts:
          - exp_labels: &warning {severity: warning, job: kpcamon, instance: gw, asset: a}
            exp_annotations:
              summary: a is not being monitored
              description: >-
                The agent at gw cannot score a, so a fault would go unseen. Its state is stale.
                Run `kpcamon-agent probe` there to see which sensors are missing.
      - {alertname: KpcamonNotScoring, eval_time: 7m, exp_alerts: []}

  - name: a warm-up that never ends is not scoring
    interval: 1m
    input_series:
      - {series: 'kpcamon_state{job="kpcamon",instance="gw",asset="a",state="warming_up"}', values: 1x190}
    alert_rule_test:
      - {alertname: KpcamonNotScoring, eval_time: 3h, exp_alerts: []}
      - alertname: KpcamonNotScoring
        eval_time: 3h5m
        exp_alerts:
          - exp_labels: *warning
            exp_annotations:
              summary: a is not being monitored
              description: >-
                The agent at gw cannot score a, so a fault would go unseen. Its state is warming_up.
                Run `kpcamon-agent probe` there to see which sensors are missing.

  - name: a lost sensor
    interval: 1m
    input_series:
      - {series: 'kpcamon_alarm{job="kpcamon",instance="gw",asset="a"}', values: 0x60}
      - {series: 'kpcamon_sensor_estimated{job="kpcamon",instance="gw",asset="a",sensor="oil"}', values: _x20 1x20 stale}
    alert_rule_test:
      - {alertname: KpcamonSensorLost, eval_time: 30m, exp_alerts: []}
      - alertname: KpcamonSensorLost
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: kpcamon, instance: gw, asset: a, sensor: oil}
            exp_annotations:
              summary: a has lost its sensor oil
              description: >-
                oil gives no usable value. a is still scored, with that sensor estimated from the others,
                but a fault that shows only there would go unseen.
      - {alertname: KpcamonSensorLost, eval_time: 50m, exp_alerts: []}

  - name: the agent's own health
    interval: 15s
    input_series:
      - {series: 'up{job="kpcamon",instance="gw"}', values: 1x8 0 1x80}
      - {series: 'up{job="kpcamon-north",instance="dead"}', values: 1x8 0x80}
      - {series: 'up{job="node",instance="unrelated"}', values: 0x90}
      - {series: 'kpcamon_mqtt_connected{job="kpcamon",instance="gw"}', values: 1x8 0x3 1 0x3 1 0x3 1x70}
      - {series: 'kpcamon_config_last_reload_successful{job="kpcamon",instance="gw"}', values: 1x8 0x80}
    alert_rule_test:
      - alertname: KpcamonAgentDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: kpcamon-north, instance: dead}
            exp_annotations:
              summary: The kpcamon agent at dead is down
              description: >-
                Prometheus cannot read its metrics, so no alarm from it can reach you.
                Run `systemctl status kpcamon-agent` there.
      - alertname: KpcamonBrokerLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: kpcamon, instance: gw}
            exp_annotations:
              summary: The agent at gw has lost its MQTT broker
              description: >-
                It keeps trying, and sees none of its machines meanwhile.
                `journalctl -u kpcamon-agent` gives the reason.
      - {alertname: KpcamonBrokerLost, eval_time: 8m, exp_alerts: []}
      - alertname: KpcamonReloadFailed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: kpcamon, instance: gw}
            exp_annotations:
              summary: The agent at gw refused its new config
              description: >-
                It still runs the old config and models, but would not start again with the new ones.
                `journalctl -u kpcamon-agent` names the mistake.
      - alertname: KpcamonNoAssets
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: kpcamon, instance: gw}
            exp_annotations:
              summary: The agent at gw monitors nothing
              description: No message has matched the topics in its config. Run `kpcamon-agent probe` there.

  - name: rules without a scrape job are not silent
    interval: 1m
    alert_rule_test:
      - alertname: KpcamonAgentDown
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The kpcamon agent is down
              description: Prometheus has no target in a job whose name starts with kpcamon.
