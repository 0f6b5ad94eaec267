name: pull request

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: make lint
        env:
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

  fast:
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    uses: ./.github/workflows/tests.yml
    with:
      name: stable
      shard: ${{ matrix.shard }}
      shards: 2

  platforms:
    uses: ./.github/workflows/platforms.yml

  report:
    needs: fast
    if: ${{ !cancelled() }}
    uses: ./.github/workflows/report.yml
