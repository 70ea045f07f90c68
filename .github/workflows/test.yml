name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    container: debian:12
    steps:
      - run: apt-get update && apt-get install --yes ca-certificates git python3
      - uses: actions/checkout@v4
      - run: scripts/start
      - run: scripts/test

  macos:
    strategy:
      matrix:
        runner: [macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: scripts/start
      - run: scripts/test

  wheels:
    runs-on: ubuntu-24.04
    container: debian:12
    steps:
      - run: apt-get update && apt-get install --yes bzip2 ca-certificates curl git python3-venv
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install CUDA 13.0 and NCCL from NVIDIA's wheels
        run: |
          python3 -m venv /opt/nvidia
          /opt/nvidia/bin/pip install 'cuda-toolkit[nvcc,nvvm,crt,cccl,cudart,cublas,culibos]==13.0.*' nvidia-nccl-cu13==2.28.9
          cp -R /opt/nvidia/lib/python3*/site-packages/nvidia/cu13 /usr/local/cuda
          cp -R /opt/nvidia/lib/python3*/site-packages/nvidia/nccl/. /usr/local/cuda
          ln -s lib /usr/local/cuda/lib64
          for library in /usr/local/cuda/lib/*.so.*; do ln -sf "$library" "${library%%.so.*}.so"; done
      - run: scripts/wheels dist
      - run: scripts/test-wheel-compiler
      - uses: actions/upload-artifact@v4
        with:
          name: wheels
          path: dist/*.whl

  installed:
    needs: wheels
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v4
        with:
          name: wheels
          path: dist
      - run: pip install --no-index --no-deps --find-links dist shardcheck
      - run: pip install shardcheck psutil pytest
      - run: shardcheck run specs/functions specs/features specs/bugs specs/paddle --quiet
      - name: Check PyTorch's code, which has no build for Intel Macs
        if: matrix.runner != 'macos-15-intel'
        run: |
          pip install 'shardcheck[torch]'
          SHARDCHECK_PROGRAM=$(python -c 'from shardcheck._core.program import *; print(find_program())')
          export SHARDCHECK_PROGRAM
          pytest tests/python/test_portable.py tests/python/test_examples.py
