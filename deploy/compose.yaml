# A head, workers, Prometheus and Grafana on one machine. docs/cluster.md has the commands.
name: tausweep

x-ray: &ray
  image: tausweep
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  shm_size: 1gb
  ulimits: {nofile: 262144}
  environment:
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a secret, as from `openssl rand -hex 32`}

services:
  # No port of Ray's is published. The head has no CPU for workers, since it runs the driver.
  head:
    <<: *ray
    command: ray start --head --block --num-cpus 0 --object-store-memory 500000000
    env_file: [{path: ../.env, required: false}]
    volumes:
      - ../jobs:/home/tausweep/jobs:ro
      - runs:/runs
    healthcheck:
      test: [CMD, ray, health-check, --address, "127.0.0.1:6379"]
      interval: 10s
      start_period: 60s

  worker:
    <<: *ray
    command: ray start --block --address head:6379 --num-cpus ${WORKER_CPUS:-2} --object-store-memory 500000000
    depends_on: {head: {condition: service_healthy}}
    restart: unless-stopped
    scale: ${WORKERS:-2}

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to a password for the user admin}
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/tausweep.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/tausweep.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/tausweep.json:ro

volumes:
  runs:
  prometheus:
