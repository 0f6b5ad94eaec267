# One job or shard. The other workflows call it.
name: tests

on:
  workflow_call:
    inputs:
      name: { type: string, required: true, description: The folder of its report }
      torch: { type: string, default: stable }
      build: { type: string, default: cpu }
      python: { type: string, default: "3.12" }
      runner: { type: string, default: ubuntu-latest }
      devices: { type: string, default: cpu }
      everything: { type: boolean, default: false, description: Slow and compiled tests too }
      shard: { type: number, default: 1 }
      shards: { type: number, default: 1 }

permissions:
  contents: read

jobs:
  run:
    runs-on: ${{ inputs.runner }}
    timeout-minutes: 120
    env:
      TORCHTESTKIT_DEVICES: ${{ inputs.devices }}
      TORCHTESTKIT_SHARD: ${{ inputs.shard }}/${{ inputs.shards }}
      TORCHTESTKIT_REPORT: reports/${{ inputs.name }}/${{ inputs.shard }}
      TORCHTESTKIT_COMPILE: ${{ inputs.everything && 'both' || 'off' }}
      PYTORCH_TEST_WITH_SLOW: ${{ inputs.everything }}
      TORCHINDUCTOR_CACHE_DIR: ${{ github.workspace }}/.inductor-cache
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ inputs.python }}
      - name: Install, and print the versions
        run: .ci/install "$TORCH" "$BUILD"
        env:
          TORCH: ${{ inputs.torch }}
          BUILD: ${{ inputs.build }}
      - uses: actions/cache@v6
        if: inputs.torch != 'pre' # Each nightly would miss.
        with:
          path: .inductor-cache
          key: inductor-${{ inputs.name }}-${{ inputs.shard }}-${{ github.run_id }}
          restore-keys: inductor-${{ inputs.name }}-${{ inputs.shard }}-
      - run: .ci/job
        timeout-minutes: 100 # Before the job's own limit, so that the journal is kept.
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: journal-${{ inputs.name }}-${{ inputs.shard }}
          path: reports
          overwrite: true
