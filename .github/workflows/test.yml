name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    container:
      image: rust:1.95-bookworm
      # Tests make namespaces, and leave it to the first process to reap what they kill.
      options: --privileged --init --shm-size 2g
    steps:
      - uses: actions/checkout@v4
      # With it the tests take a PyTorch for the CPU alone, which spares the disk gigabytes.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: make test test-ci
        env:
          CARGO_INCREMENTAL: 0
