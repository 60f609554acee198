# A tag such as v0.1.0 publishes the image, the chart and the kubectl plugin of that version.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - name: The tag, the crate and the chart agree
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -qxF "version = \"$version\"" Cargo.toml || { echo "Cargo.toml is not at $version"; exit 1; }
          for field in version appVersion; do
            grep -qxF "$field: $version" charts/postern/Chart.yaml || { echo "The chart's $field is not $version"; exit 1; }
          done

  build:
    needs: version
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, os: linux, arch: amd64}
          - {runner: ubuntu-24.04-arm, os: linux, arch: arm64}
          - {runner: macos-15, os: darwin, arch: arm64}
    runs-on: ${{ matrix.runner }}
    env:
      PLATFORM: ${{ matrix.os }}-${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: The plugin
        run: |
          cargo build --locked --release --package postern --bin postern
          mkdir dist
          cp target/release/postern kubectl-postern
          ./kubectl-postern check --strict examples/
          tar -czf "dist/kubectl-postern-$PLATFORM.tar.gz" kubectl-postern LICENSE
      - name: The image, of the same binary
        if: matrix.os == 'linux'
        run: |
          cargo build --locked --package lab
          # For root, and for Debian 13's keys, which debootstrap needs.
          docker run --rm --privileged --volume "$PWD:/src" --workdir /src --env POSTERN_BIN=target/release/postern \
            debian:trixie-slim target/debug/lab image "localhost/postern:${GITHUB_REF_NAME#v}" "dist/image-$PLATFORM.tar"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ env.PLATFORM }}
          path: dist/
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v5
        with: {path: dist, merge-multiple: true}
      - name: Names and credentials
        run: |
          # Registries take only lower case.
          {
            echo "VERSION=${GITHUB_REF_NAME#v}"
            echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}"
            echo "CHARTS=oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
          } >>"$GITHUB_ENV"
          buildah login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - name: The image, for both architectures
        run: |
          buildah manifest create postern
          for archive in dist/image-*.tar; do
            buildah manifest add postern "oci-archive:$archive"
          done
          buildah manifest push --all postern "docker://$IMAGE:$VERSION"
      - name: The chart, which names that image
        run: |
          sed -i "s|^  repository: localhost/postern$|  repository: $IMAGE|" charts/postern/values.yaml
          helm package charts/postern --destination dist
          helm template postern "dist/postern-$VERSION.tgz" --kube-version 1.33.0 | grep -F "$IMAGE:$VERSION"
          helm push "dist/postern-$VERSION.tgz" "$CHARTS"
      - name: The release, with the plugin
        working-directory: dist
        run: |
          sha256sum -- *.tar.gz *.tgz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes "CHANGELOG.md has the changes, and the steps of an upgrade." \
            -- *.tar.gz *.tgz SHA256SUMS
