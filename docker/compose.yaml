# A whole cluster on one machine. It has no default secrets, and publishes on loopback only:
#   export RAY_AUTH_TOKEN=$(openssl rand -hex 32) MENTEE_REDIS_PASSWORD=$(openssl rand -hex 32)
#   export GRAFANA_PASSWORD=$(openssl rand -hex 16)
#   docker compose -f docker/compose.yaml up --build --detach
#   ray job submit --address http://127.0.0.1:8265 -- mentee train my-way-home replay.url=redis://redis:6379/0
name: mentee

x-node: &node
  image: mentee:cpu
  pull_policy: never
  init: true
  shm_size: 2gb
  configs:
    - {source: ray_token, target: /run/secrets/ray_token}
    - {source: ray_bootstrap, target: /home/mentee/ray_bootstrap_config.yaml}

services:
  head:
    <<: *node
    build: {context: .., dockerfile: docker/Dockerfile, args: [TORCH_INDEX]}
    command: ray start --block --head --dashboard-host=0.0.0.0 --num-cpus=1 --object-store-memory=1000000000
    environment:
      RAY_AUTH_MODE: token
      RAY_AUTH_TOKEN_PATH: /run/secrets/ray_token
      MENTEE_REDIS_PASSWORD: ${MENTEE_REDIS_PASSWORD:?set it to a long random text}
      RAY_PROMETHEUS_HOST: http://prometheus:9090
      RAY_GRAFANA_HOST: http://grafana:3000
      RAY_GRAFANA_IFRAME_HOST: http://127.0.0.1:3000
      RAY_GRAFANA_DEFAULT_DASHBOARD_UID: mentee
    ports: ["127.0.0.1:8265:8265"]
    volumes: ["runs:/home/mentee/runs"]
    healthcheck: {test: ray health-check, interval: 30s, start_period: 60s, start_interval: 2s}

  worker:
    <<: *node
    command: ray start --block --address=head:6379 --num-cpus=${WORKER_CPUS:-1} --object-store-memory=1000000000
    environment:
      RAY_AUTH_MODE: token
      RAY_AUTH_TOKEN_PATH: /run/secrets/ray_token
    scale: 2
    restart: on-failure
    depends_on:
      head: {condition: service_healthy}

  redis:
    image: redis:7.2-alpine
    command: redis-server /etc/redis.conf
    restart: on-failure
    configs:
      - {source: redis, target: /etc/redis.conf}

  prometheus:
    image: prom/prometheus:v2.55.1
    volumes: ["../cluster/deploy/prometheus.yaml:/etc/prometheus/prometheus.yml:ro"]
    configs:
      - {source: ray_token, target: /run/secrets/ray_token}

  grafana:
    image: grafana/grafana:11.6.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to a long random text}
      GF_SECURITY_ALLOW_EMBEDDING: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ../cluster/deploy/grafana/datasource.yaml:/etc/grafana/provisioning/datasources/mentee.yaml:ro
      - ../cluster/deploy/grafana/provider.yaml:/etc/grafana/provisioning/dashboards/mentee.yaml:ro
      - ../cluster/deploy/grafana/mentee.json:/etc/grafana/dashboards/mentee.json:ro

configs:
  ray_token:
    content: ${RAY_AUTH_TOKEN:?set it to a long random text}
  # Without this file, Ray asks the cloud providers' metadata addresses where it is.
  ray_bootstrap:
    content: "{}"
  # A run refills a Redis that restarts, so that keeps nothing on disk.
  redis:
    content: |
      requirepass "${MENTEE_REDIS_PASSWORD:?set it to a long random text}"
      save ""

volumes:
  runs:
