# The agents that many-gateways.yml scrapes. Labels given here reach every alert, so Alertmanager
# can route by them.
- targets: ["gateway-1.example:9753", "gateway-2.example:9753"]
  labels:
    site: north-mill
- targets: ["gateway-3.example:9753"]
  labels:
    site: pump-station
