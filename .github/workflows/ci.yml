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
        python: ["3.11", "3.12", "3.13"]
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
