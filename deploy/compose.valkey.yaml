# Lay this over either file to keep pinned answers in Valkey, which publishes no port.
services:
  valkey:
    image: valkey/valkey:8
    command: >-
      valkey-server --appendonly yes --appendfsync always
      --maxmemory 1gb --maxmemory-policy volatile-ttl
    volumes: ["valkey:/data"]
    restart: unless-stopped

  sampleguard:
    environment:
      SAMPLEGUARD_STORE: valkey://valkey:6379

volumes:
  valkey:
