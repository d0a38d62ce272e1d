name: Tests and wheels

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  build:
    name: Build and test on ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      # Fixed, because each release of clippy brings new warnings.
      - run: |
          rustup toolchain install 1.100 --profile minimal --component clippy,rustfmt
          rustup default 1.100
      - run: .ci/run
      - uses: actions/upload-artifact@v7
        with:
          name: dist-${{ matrix.runner }}
          path: dist/
          if-no-files-found: error

  free-threaded:
    name: Build the free-threaded wheel on ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: 3.14t
      - run: |
          rustup toolchain install 1.100 --profile minimal
          rustup default 1.100
      - run: scripts/wheel
      - uses: actions/upload-artifact@v7
        with:
          name: dist-free-threaded-${{ matrix.runner }}
          path: dist/*.whl
          if-no-files-found: error

  rust:
    name: Test the Rust crate without Python
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: |
          sudo apt-get update
          sudo apt-get install --yes libopenblas-dev
          rustup toolchain install 1.100 --profile minimal --component clippy
          rustup default 1.100
      - run: cargo test --locked --package fastrpca --features system-blas
      - run: cargo clippy --locked --package fastrpca --all-features --all-targets -- --deny warnings

  pythons:
    name: Try the wheel on Python ${{ matrix.python }}
    needs: build
    strategy:
      fail-fast: false
      matrix:
        python: ["3.14", "3.x"]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v8
        with:
          name: dist-ubuntu-24.04
          path: dist
      - run: python -m pip install auditwheel
      - run: python scripts/check_wheel.py dist/fastrpca-*.whl
