# Any images will do that have, in turn, Rust with a C compiler, and a glibc as new with nft and BIRD 2, or apt-get.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-trixie
ARG RUNTIME_IMAGE=docker.io/library/debian:trixie-slim

FROM ${BUILD_IMAGE} AS build
# release, or dev for a quick build.
ARG PROFILE=release
WORKDIR /src
COPY . .
RUN cargo build --locked --profile "$PROFILE" --bin postern \
    && if [ "$PROFILE" = dev ]; then folder=debug; else folder=$PROFILE; fi \
    && install -D "target/$folder/postern" /out/postern

FROM ${RUNTIME_IMAGE}
# The agent loads its firewall through nft and speaks BGP through BIRD. A cloud's API may have a certificate of a public CA.
RUN { command -v nft && command -v bird && test -e /etc/ssl/certs; } || { \
        apt-get update \
        && apt-get install --yes --no-install-recommends bird2 ca-certificates nftables \
        && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb; \
    }
COPY --from=build /out/postern /usr/local/bin/postern
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
LABEL org.opencontainers.image.title=postern org.opencontainers.image.licenses=Apache-2.0
USER 65532:65532
ENTRYPOINT ["postern"]
