name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  run:
    name: Python ${{ matrix.python }}, ${{ matrix.compiler }}
    runs-on: ubuntu-24.04
    # The system that pkport is tested on. Steps run there as root, which apt-get needs.
    container: python:${{ matrix.python }}-bookworm
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14"]
        compiler: [g++]
        include:
          - { python: "3.11", compiler: clang++ }
    env:
      CXX: ${{ matrix.compiler }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Let git read a checkout that the runner's user owns
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - if: matrix.compiler == 'clang++'
        run: apt-get update -qq && apt-get install -y -qq clang libomp-dev
      - run: .ci/run

  macos:
    name: macOS, ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, macos-15-intel]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      - run: brew install libomp
      - run: OpenMP_ROOT=$(brew --prefix libomp) pip install ".[test]"
      - run: pkport info && python examples/quickstart.py
      - run: PKPORT_CXX=ziglang python examples/quickstart.py
      - name: The tests that use none of Linux's limits, /proc or GPU drivers
        run: >-
          python runtests.py tests/{analysis,array,compat,debug,graph,ir,lowlevel,operators}
          tests/{parallel,tensors,transforms,translator,tuning,views}
          tests/runtime/test_concurrency.py
