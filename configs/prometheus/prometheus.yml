# A whole Prometheus config for one agent on the same machine. To extend a Prometheus that you
# already run, copy `rule_files` and the job into its config.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - kpcamon-rules.yml  # beside this file

# Where alerts are sent. Without this they show only on Prometheus's own Alerts page.
# alerting:
#   alertmanagers:
#     - static_configs:
#         - targets: ["127.0.0.1:9093"]

scrape_configs:
  # The rules and the dashboard know an agent by a job name that starts with "kpcamon".
  - job_name: kpcamon
    static_configs:
      - targets: ["127.0.0.1:9753"]
