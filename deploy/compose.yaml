# One durable daemon on this machine's loopback. It needs a file `tokens` beside this one, which the
# container's user can read; docs/deployment.md has the commands.
name: replayring
services:
  replayring:
    image: replayring:0.2.0
    build: ..
    command: [serve, --listen, "0.0.0.0:50151", --data-dir, /data]
    environment:
      REPLAYRING_TOKEN_FILE: /run/secrets/tokens
    secrets: [tokens]
    ports: ["127.0.0.1:50151:50151"]
    volumes: ["data:/data"]
    # The daemon takes 80% of it.
    mem_limit: 8g
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 4m
    healthcheck:
      test: [CMD, replayring, table, list, --timeout, 2s]
      start_period: 10m
volumes:
  data:
secrets:
  tokens:
    file: tokens
