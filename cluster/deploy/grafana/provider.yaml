apiVersion: 1
providers:
  - name: Mentee
    type: file
    options: {path: /etc/grafana/dashboards}
