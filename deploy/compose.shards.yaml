# Three durable shards, and a gateway to them on this machine's loopback. Like compose.yaml, it needs a
# file `tokens` beside this one.
name: replayring-shards
x-container: &container
  image: replayring:0.2.0
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped
x-shard: &shard
  <<: *container
  # The gateway's service builds the image.
  pull_policy: never
  command:
    - serve
    - --listen=0.0.0.0:50151
    - --data-dir=/data
    - --shards=shard-0:50151,shard-1:50151,shard-2:50151
  secrets: [tokens]
  # The daemon takes 80% of it.
  mem_limit: 4g
  stop_grace_period: 3m
  healthcheck:
    test: [CMD, replayring, table, list, --timeout, 2s]
    start_period: 10m
services:
  gateway:
    <<: *container
    build: ..
    command: [gateway, "--listen=0.0.0.0:50151", "--shards=shard-0:50151,shard-1:50151,shard-2:50151"]
    ports: ["127.0.0.1:50151:50151"]
    mem_limit: 2g
    # It then stops before them.
    depends_on: [shard-0, shard-1, shard-2]
  shard-0:
    <<: *shard
    environment: {REPLAYRING_SHARD_INDEX: "0", REPLAYRING_TOKEN_FILE: /run/secrets/tokens}
    volumes: ["data-0:/data"]
  shard-1:
    <<: *shard
    environment: {REPLAYRING_SHARD_INDEX: "1", REPLAYRING_TOKEN_FILE: /run/secrets/tokens}
    volumes: ["data-1:/data"]
  shard-2:
    <<: *shard
    environment: {REPLAYRING_SHARD_INDEX: "2", REPLAYRING_TOKEN_FILE: /run/secrets/tokens}
    volumes: ["data-2:/data"]
volumes:
  data-0:
  data-1:
  data-2:
secrets:
  tokens:
    file: tokens
