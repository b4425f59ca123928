name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The last is the default; the other is for the install tests.
          python-version: |
            3.10
            3.11
      - uses: mamba-org/setup-micromamba@v2
      - name: Prepare the runner
        run: |
          sudo rm -rf /usr/share/dotnet /usr/local/lib/android # Room for two builds of torch.
          sudo apt-get update
          sudo apt-get install -y openmpi-bin mpich runsc
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0 # For `unshare -rn`.
          sudo sysctl vm.mmap_rnd_bits=28 # For the sanitizers.
      - run: .ci/run
        env:
          PIP_NO_CACHE_DIR: "1"

  wheels:
    strategy:
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: pipx run cibuildwheel --output-dir wheelhouse
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl
