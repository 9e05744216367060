# Three NATS nodes and two workers. docs/deploy.md lists the variables to set.
name: turnbridge

x-nats-env: &nats-env
  NATS_STORE_DIR: /data
  NATS_WORKER_PASSWORD: ${NATS_WORKER_PASSWORD:?}
  NATS_SUBMITTER_PASSWORD: ${NATS_SUBMITTER_PASSWORD:?}
  NATS_DASHBOARD_PASSWORD: ${NATS_DASHBOARD_PASSWORD:?}
  NATS_APPROVER_PASSWORD: ${NATS_APPROVER_PASSWORD:?}
  NATS_ROUTE_PASSWORD: ${NATS_ROUTE_PASSWORD:?}
  NATS_ROUTES: >-
    ["nats://route:${NATS_ROUTE_PASSWORD}@nats-1:6222",
    "nats://route:${NATS_ROUTE_PASSWORD}@nats-2:6222",
    "nats://route:${NATS_ROUTE_PASSWORD}@nats-3:6222"]

x-nats: &nats
  image: nats:2.15.3-alpine
  command: [--config, /etc/turnbridge/cluster.conf]
  restart: unless-stopped
  healthcheck:
    test: [CMD, wget, -qO-, "http://127.0.0.1:8222/healthz"]
    interval: 5s
    start_period: 1m

x-worker-env: &worker-env
  TURNBRIDGE_NATS_URL: "\
    nats://worker:${NATS_WORKER_PASSWORD}@nats-1:4222,\
    nats://worker:${NATS_WORKER_PASSWORD}@nats-2:4222,\
    nats://worker:${NATS_WORKER_PASSWORD}@nats-3:4222"
  TURNBRIDGE_NATS_INBOX_PREFIX: _INBOX_worker
  TURNBRIDGE_PROVIDER_URL: ${TURNBRIDGE_PROVIDER_URL:-https://api.openai.com/v1}
  TURNBRIDGE_PROVIDER_KEY: ${TURNBRIDGE_PROVIDER_KEY:?}
  TURNBRIDGE_REPOS: ${TURNBRIDGE_REPOS:-}

x-worker: &worker
  image: turnbridge
  pull_policy: build
  build: { context: .., dockerfile: deploy/Dockerfile }
  restart: unless-stopped
  # A little more than TURNBRIDGE_DRAIN_TIMEOUT.
  stop_grace_period: 61m
  cap_drop: [ALL]
  # Codex's sandbox makes user namespaces and mounts in them, which Docker's own profiles forbid.
  security_opt: [no-new-privileges, seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
  depends_on:
    nats-1: { condition: service_healthy }
    nats-2: { condition: service_healthy }
    nats-3: { condition: service_healthy }

services:
  nats-1:
    <<: *nats
    environment: { <<: *nats-env, NATS_SERVER_NAME: nats-1 }
    ports: ["127.0.0.1:4222:4222"]
    volumes: ["./nats:/etc/turnbridge:ro", "nats-1:/data"]
  nats-2:
    <<: *nats
    environment: { <<: *nats-env, NATS_SERVER_NAME: nats-2 }
    ports: ["127.0.0.1:4223:4222"]
    volumes: ["./nats:/etc/turnbridge:ro", "nats-2:/data"]
  nats-3:
    <<: *nats
    environment: { <<: *nats-env, NATS_SERVER_NAME: nats-3 }
    ports: ["127.0.0.1:4224:4222"]
    volumes: ["./nats:/etc/turnbridge:ro", "nats-3:/data"]
  worker-1:
    <<: *worker
    environment: { <<: *worker-env, TURNBRIDGE_WORKER_ID: worker-1 }
    volumes: ["state-1:/var/lib/turnbridge", "workspace-1:/workspace"]
  worker-2:
    <<: *worker
    environment: { <<: *worker-env, TURNBRIDGE_WORKER_ID: worker-2 }
    volumes: ["state-2:/var/lib/turnbridge", "workspace-2:/workspace"]

volumes:
  nats-1:
  nats-2:
  nats-3:
  state-1:
  state-2:
  workspace-1:
  workspace-2:
