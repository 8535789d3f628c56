# One Prometheus for many gateways. Each agent needs a `metrics.listen` address that this
# Prometheus can reach, since the default is loopback.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - kpcamon-rules.yml

scrape_configs:
  - job_name: kpcamon
    # Prometheus notices changes to this list by itself.
    file_sd_configs:
      - files: [gateways.yml]
    # For agents that serve /metrics over TLS:
    # scheme: https
    # tls_config:
    #   ca_file: plant-ca.pem
