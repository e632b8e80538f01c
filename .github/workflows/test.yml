name: test

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - name: Install a software GPU, and require it
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -q
          sudo apt-get install -y -q libvulkan1 mesa-vulkan-drivers
          echo QTENSOR_REQUIRE=gpu >> "$GITHUB_ENV"
      - run: rustup update stable
      - run: cargo test --locked
      - run: cargo test --locked --manifest-path nn/Cargo.toml --workspace

  advisories:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: cargo install --locked cargo-deny
      - run: cargo deny check advisories
      - run: cargo deny --manifest-path nn/Cargo.toml check --config deny.toml advisories
