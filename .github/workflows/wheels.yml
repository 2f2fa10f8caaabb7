name: Wheels

on:
  push:
    tags: ["v*"]
  pull_request:
    paths: [pyproject.toml, CMakeLists.txt, .github/workflows/wheels.yml]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install build cibuildwheel twine
      - run: python -m build --sdist
      - name: Build and try the wheels, from the sdist so that a file missing there shows
        run: cibuildwheel --output-dir dist dist/*.tar.gz
      - run: twine check --strict dist/*
      - uses: actions/upload-artifact@v5
        with:
          name: dist
          path: dist/
