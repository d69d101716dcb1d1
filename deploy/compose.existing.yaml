# The proxy, Prometheus and Grafana, in front of a server that already runs. See docs/deploy.md.
name: sampleguard

services:
  sampleguard:
    build: {context: .., dockerfile: deploy/Dockerfile}
    environment:
      SAMPLEGUARD_UPSTREAM: ${UPSTREAM:-http://host.docker.internal:8000}
      SAMPLEGUARD_UPSTREAM_KEY: ${UPSTREAM_KEY:-}
      SAMPLEGUARD_ADMIN_LISTEN: 0.0.0.0:8401
      SAMPLEGUARD_POLICIES: /etc/sampleguard/policies
      SAMPLEGUARD_MODELS: /models
    extra_hosts: ["host.docker.internal:host-gateway"]
    ports:
      - ${PUBLISH_ON:-127.0.0.1}:8400:8400
      - 127.0.0.1:8401:8401
    volumes:
      - ./policies:/etc/sampleguard/policies:ro
      - ${MODEL_PATH:-./models}:/models:ro
      - answers:/var/lib/sampleguard
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 40s  # Open requests get 30.
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - metrics:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.3.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for Grafana's admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/sampleguard.json
    ports: ["${PUBLISH_ON:-127.0.0.1}:3000:3000"]
    volumes:
      - ../grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

volumes:
  answers:
  metrics:
  grafana:
