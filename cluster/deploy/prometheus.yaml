# The Ray dashboard lists its nodes, and both it and they want the cluster's token.
global:
  scrape_interval: 10s

scrape_configs:
  - job_name: ray
    authorization:
      credentials_file: /run/secrets/ray_token
    http_sd_configs:
      - url: http://head:8265/api/prometheus/sd
        refresh_interval: 10s
        authorization:
          # Older releases of Prometheus have no default for this here.
          type: Bearer
          credentials_file: /run/secrets/ray_token
