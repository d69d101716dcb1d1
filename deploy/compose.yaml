# OpenArc on an Intel GPU, reachable only through the proxy, with Prometheus and Grafana.
name: sampleguard

services:
  openarc:
    # For a B-series card, set OPENARC_IMAGE=openarc-battlemage. OPENARC_TAG pins a version.
    image: ghcr.io/searchsavior/${OPENARC_IMAGE:-openarc}:${OPENARC_TAG:-latest}
    devices: ["/dev/dri:/dev/dri"]
    environment:
      OPENARC_AUTOLOAD_MODEL: ${OPENARC_AUTOLOAD_MODEL:-}
    volumes:
      - ${MODEL_PATH:?name the folder that holds your models}:/models
      - openarc:/persist
    restart: unless-stopped

  sampleguard:
    extends: {file: compose.existing.yaml, service: sampleguard}
    environment:
      SAMPLEGUARD_UPSTREAM: http://openarc:8000
      SAMPLEGUARD_MODELS: ${MODELS_INDEX:-/models}
    volumes:
      - ${MODEL_PATH:?name the folder that holds your models}:/models:ro
      - openarc:/persist:ro

  prometheus:
    extends: {file: compose.existing.yaml, service: prometheus}

  grafana:
    extends: {file: compose.existing.yaml, service: grafana}

volumes:
  openarc:
  answers:
  metrics:
  grafana:
