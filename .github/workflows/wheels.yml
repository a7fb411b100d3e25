# Builds the source archive and every wheel, and keeps them as artifacts of the run. It publishes nothing.
name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: wheels-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v7
        with:
          name: source
          path: dist/*.tar.gz
          if-no-files-found: error

  wheels:
    name: ${{ matrix.preset }} on ${{ matrix.os }}
    needs: source
    runs-on: ${{ matrix.os }}
    timeout-minutes: 360
    strategy:
      fail-fast: false
      matrix:
        # `label` becomes the local version, as in 0.1.0+cu12. `library` is the back end that the wheel must hold.
        include:
          - { os: ubuntu-24.04, preset: portable, library: cpu }
          - { os: ubuntu-24.04, preset: cuda-12, library: cuda, label: cu12, toolkit: 12.8.1 }
          - { os: ubuntu-24.04, preset: cuda-13, library: cuda, label: cu13, toolkit: 13.0.2 }
          - { os: ubuntu-24.04, preset: rocm-7, library: hip, label: rocm7, toolkit: 7.2.1 }
          - { os: ubuntu-24.04, preset: vulkan, library: vulkan, label: vulkan }
          - { os: ubuntu-24.04-arm, preset: portable, library: cpu }
          - { os: ubuntu-24.04-arm, preset: cuda-13, library: cuda, label: cu13, toolkit: 13.0.2 }
          - { os: macos-15, preset: metal, library: metal }
          - { os: macos-15-intel, preset: portable, library: cpu }
          - { os: windows-2022, preset: portable, library: cpu }
          - { os: windows-2022, preset: cuda-12, library: cuda, label: cu12, toolkit: 12.8.1 }
          - { os: windows-2022, preset: cuda-13, library: cuda, label: cu13, toolkit: 13.0.2 }
          - { os: windows-2022, preset: vulkan, library: vulkan, label: vulkan, toolkit: 1.4.357.0 }
    env:
      WHEEL_LIBRARY: ${{ matrix.library }}
      WHEEL_TOOLKIT: ${{ matrix.toolkit }}
      CCACHE_MAXSIZE: 2G
      # A compiler that was installed afresh has a new date.
      CCACHE_COMPILERCHECK: content
    steps:
      # Building from the archive shows that it is complete.
      - uses: actions/download-artifact@v8
        with:
          name: source
      - name: Unpack the source
        run: |
          tar --extract --strip-components=1 --file ./*.tar.gz
          rm ./*.tar.gz
      - name: Label the version
        if: matrix.label
        env:
          LABEL: ${{ matrix.label }}
        run: |
          sed -i -E "s/^(version = \"[^\"]+)/\1+$LABEL/" pyproject.toml
          grep "^version = .*+$LABEL" pyproject.toml

      - name: Make room for the toolkit
        if: runner.os == 'Linux' && matrix.toolkit
        run: sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /usr/share/swift
      # The distribution's ccache and glslc are too old. The container reads these under /host.
      - name: Install the tools for Linux
        id: tools
        if: runner.os == 'Linux'
        uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: tools
          init-shell: none
          create-args: >-
            ccache
            ${{ matrix.library == 'vulkan' && 'shaderc=2025.5 glslang=16.2 spirv-tools=2026.2 spirv-headers libvulkan-headers libvulkan-loader' || '' }}
      - name: Install the tools for macOS
        if: runner.os == 'macOS'
        run: brew install ccache
      - if: runner.os == 'Windows'
        uses: ilammy/msvc-dev-cmd@v1
      - name: Install the tools for Windows
        if: runner.os == 'Windows'
        shell: pwsh
        run: ./.github/wheels/windows.ps1

      - uses: actions/cache/restore@v5
        id: ccache
        with:
          path: ${{ runner.temp }}/ccache
          key: ccache-${{ matrix.os }}-${{ matrix.preset }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ccache-${{ matrix.os }}-${{ matrix.preset }}-
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      # A runner is stopped after six hours, which a first build for every GPU may need. This step ends in time to save
      # what it has compiled, so running the job again carries on from there.
      - name: Build, repair and test
        timeout-minutes: 320
        # On Windows, Bash would put a link.exe of its own before the linker.
        shell: pwsh
        env:
          # All Pythons share one build folder, so ggml and llama.cpp are compiled once.
          CIBW_CONFIG_SETTINGS: cmake.args=--preset=${{ matrix.preset }} build-dir=build/wheels
          CCACHE_DIR: ${{ runner.os == 'Linux' && '/host' || '' }}${{ runner.temp }}/ccache
          WHEEL_TOOLS: /host${{ steps.tools.outputs.environment-path }}
        run: |
          python -m pip install 'cibuildwheel>=4.3,<5'
          python -m cibuildwheel
      - name: Stop a build that ran out of time
        if: failure() && runner.os == 'Linux'
        run: docker ps --quiet --filter name=cibuildwheel | xargs --no-run-if-empty docker kill
      - if: ${{ !cancelled() && steps.ccache.outcome == 'success' }}
        uses: actions/cache/save@v5
        with:
          path: ${{ runner.temp }}/ccache
          key: ${{ steps.ccache.outputs.cache-primary-key }}

      - uses: actions/upload-artifact@v7
        with:
          name: wheels-${{ matrix.preset }}-${{ matrix.os }}
          path: wheelhouse/*.whl
          if-no-files-found: error
