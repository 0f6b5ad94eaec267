# Merges the journals of a workflow's jobs. It needs no torch.
name: report

on:
  workflow_call:
    inputs:
      compare: { type: boolean, default: false, description: Compare nightly with stable }

permissions:
  contents: read

jobs:
  report:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v8
        with:
          pattern: journal-*
          path: reports
          merge-multiple: true
      - name: What is new on nightly
        if: inputs.compare
        run: python -m torchtestkit compare reports/stable reports/pre --markdown >> "$GITHUB_STEP_SUMMARY"
      - name: All jobs
        if: ${{ !cancelled() }}
        run: >-
          python -m torchtestkit report reports --markdown
          --junit merged/junit.xml --html merged/report.html >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: report
          path: merged
          overwrite: true
