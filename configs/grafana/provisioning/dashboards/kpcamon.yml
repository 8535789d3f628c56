# Loads the dashboard from the folder to which you copied dashboards/kpcamon.json.
apiVersion: 1
providers:
  - name: kpcamon
    folder: kpcamon
    type: file
    options:
      path: /etc/grafana/dashboards/kpcamon
