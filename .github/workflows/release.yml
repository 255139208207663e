name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - name: Check that the tag matches the version
        if: github.ref_type == 'tag'
        run: grep -Fx "version = ${GITHUB_REF_NAME#v}" setup.cfg

  build:
    needs: check
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, arch: amd64 }
          - { runner: ubuntu-24.04-arm, arch: arm64 }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v7
      - name: Packages
        run: make deb ARCH=${{ matrix.arch }}
      - name: Keep one copy of the package that both jobs build
        if: matrix.arch != 'arm64'
        run: rm dist/*_all.deb
      - name: Container
        run: |
          docker build -f deploy/container/Containerfile -t emosense .
          docker run --rm emosense bench
          docker save emosense | gzip >dist/emosense-container-${{ matrix.arch }}.tar.gz
      - name: Image
        if: matrix.arch == 'arm64'
        run: make image URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      - name: Wheels
        run: pipx run cibuildwheel --output-dir dist
        env:
          CIBW_BUILD: cp31[34]-manylinux*
          CIBW_TEST_COMMAND: emosense bench
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.arch }}
          path: dist/

  publish:
    needs: build
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with: { path: dist, merge-multiple: true }
      - name: Draft the release
        working-directory: dist
        run: |
          sha256sum -- emosense* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --generate-notes -- *
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
