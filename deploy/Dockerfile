# From the repository's root: docker build -f deploy/Dockerfile -t kubetwin:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed && strip /installed/bin/kubetwin

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tzdata && rm -rf /var/lib/apt/lists/*
COPY --from=build /installed/bin/kubetwin /usr/local/bin/kubetwin
USER 65532:65532
ENTRYPOINT ["kubetwin"]
