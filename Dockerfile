FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --bin chronik-bench

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/chronik-bench /usr/local/bin/
USER 65534
WORKDIR /tmp
ENTRYPOINT ["chronik-bench"]
