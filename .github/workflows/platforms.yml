# macOS and Windows: `doctor` first, since it says most, and then the kit's own fast tier.
name: platforms

on:
  workflow_call:

permissions:
  contents: read

jobs:
  run:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-latest, windows-latest]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    defaults:
      run:
        shell: bash
    env:
      TORCHTESTKIT_DEVICES: cpu # The hosted Macs show a GPU that cannot be relied on.
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: .ci/install stable pypi
      - run: python -m torchtestkit doctor
        env: # On Windows, inductor needs MSVC's variables, which this shell lacks.
          TORCHTESTKIT_COMPILE_BACKEND: ${{ runner.os == 'Windows' && 'aot_eager' || 'inductor' }}
      - run: python -m pytest --numprocesses=auto --dist=loadscope
        if: ${{ !cancelled() }}
