# From the repository's root: docker build -f deploy/Dockerfile -t turnbridge .

FROM --platform=$BUILDPLATFORM golang:1.26.8-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=dev
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /turnbridge ./cmd/turnbridge

FROM node:22-bookworm-slim
ARG CODEX_VERSION=0.177.4
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates curl git openssh-client tini \
 && rm -rf /var/lib/apt/lists/* \
 && npm install --global --no-audit --no-fund "@openai/codex@$CODEX_VERSION" \
 && npm cache clean --force \
 && groupadd --gid 10001 turnbridge \
 && useradd --uid 10001 --gid 10001 --create-home --shell /bin/bash turnbridge \
 && install -d -o 10001 -g 10001 /var/lib/turnbridge /workspace
COPY --from=build /turnbridge /usr/local/bin/turnbridge

USER 10001:10001
WORKDIR /workspace
ENV TURNBRIDGE_STATE_DIR=/var/lib/turnbridge/state TURNBRIDGE_HTTP_ADDR=:8080
EXPOSE 8080
HEALTHCHECK --start-period=1m CMD ["curl", "-fsS", "--noproxy", "*", "http://127.0.0.1:8080/readyz"]
# tini reaps orphaned commands, and passes SIGTERM to the worker alone, which drains.
ENTRYPOINT ["tini", "--", "turnbridge"]
CMD ["serve"]
