name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 75
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12"] # They resolve different JAX and Flax.
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # Colab's too. The last is the one on the path as python3.
          python-version: |
            3.13
            ${{ matrix.python }}
          cache: pip
      - run: .ci/run

  manual:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install '.[docs]'
      - run: mkdocs build
      - uses: actions/upload-artifact@v4
        with:
          name: manual
          path: build/site
