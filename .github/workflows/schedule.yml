# The GPU jobs run where the repository variables GPU_RUNNER and MULTI_GPU_RUNNER name a runner.
name: schedule

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  cpu:
    strategy:
      fail-fast: false
      matrix:
        torch: [pre, stable, "2.10", "2.8"]
        shard: [1, 2]
    uses: ./.github/workflows/tests.yml
    with:
      name: ${{ matrix.torch }}
      torch: ${{ matrix.torch }}
      python: ${{ matrix.torch == '2.8' && '3.10' || '3.12' }}
      everything: true
      shard: ${{ matrix.shard }}
      shards: 2

  single-gpu:
    if: vars.GPU_RUNNER != ''
    uses: ./.github/workflows/tests.yml
    with:
      name: single-gpu
      runner: ${{ vars.GPU_RUNNER }}
      build: pypi
      devices: cuda
      everything: true

  multi-gpu:
    if: vars.MULTI_GPU_RUNNER != ''
    uses: ./.github/workflows/tests.yml
    with:
      name: multi-gpu
      runner: ${{ vars.MULTI_GPU_RUNNER }}
      build: pypi
      devices: cuda
      everything: true

  report:
    needs: [cpu, single-gpu, multi-gpu]
    if: ${{ !cancelled() }}
    uses: ./.github/workflows/report.yml
    with:
      compare: true
