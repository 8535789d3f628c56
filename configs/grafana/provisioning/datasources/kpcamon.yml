# The Prometheus that scrapes the agents. The alert rules refer to it by its uid.
apiVersion: 1
datasources:
  - name: kpcamon
    uid: kpcamon-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      timeInterval: 15s  # the scrape interval
