# docker compose -f deploy/compose.yaml up
#
# Nothing here asks for credentials, so each service listens on the host's own loopback interface.
# Do not publish ports in its place: Docker before 28 lets the local network reach a published port,
# even one that is published on 127.0.0.1.
name: clserve

x-locked-down: &locked-down
  network_mode: host
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-clserve: &clserve
  <<: *locked-down
  build:
    context: ..
    dockerfile: deploy/Dockerfile

services:
  server:
    <<: *clserve
    command: [--listen=127.0.0.1:50051, --metrics-listen=127.0.0.1:9464]
    volumes:
      - indexes:/var/lib/clserve
      - kernels:/var/cache/clserve
    restart: unless-stopped
    stop_grace_period: 45s

  prometheus:
    <<: *locked-down
    image: docker.io/prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - metrics:/prometheus
    restart: unless-stopped

  grafana:
    <<: *locked-down
    image: docker.io/grafana/grafana:12.1.0
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      # It answers only as localhost, so a web page cannot reach it through a name of its own.
      GF_SERVER_ENFORCE_DOMAIN: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/clserve/dashboard.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/clserve.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/clserve.yaml:ro
      - ./grafana/dashboard.json:/etc/clserve/dashboard.json:ro
    depends_on: [prometheus]
    restart: unless-stopped

  load:
    <<: *clserve
    profiles: [load]
    entrypoint: [clserve-load]
    command: [--op, "histogram=2,multiply=1,slice=1,knn=1", --concurrency, "8", --duration, 120s]
    healthcheck:
      disable: true
    depends_on:
      server:
        condition: service_healthy

volumes:
  indexes:
  kernels:
  metrics:
