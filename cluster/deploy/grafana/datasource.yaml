apiVersion: 1
datasources:
  # The Ray dashboard asks for it by this name.
  - name: Prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData: {timeInterval: 10s}
