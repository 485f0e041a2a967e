# Builds the archives, tests each on the system that it is for, and attaches them to a tag.
name: Release

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/inference-x-dev/cross/sources
            ~/.cache/inference-x-dev/cross/*-gnu*
            ~/.cache/inference-x-dev/cross/*-macos*
          key: cross-${{ hashFiles('scripts/cross/libraries.mk', 'scripts/cross/*.txt') }}
      - name: Build the archives and the unit tests
        run: |
          home="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          make dist HOMEPAGE="$home" RELEASE_URL="$home/releases/download/$GITHUB_REF_NAME"
          make unit-tests/windows llama-cpp-source
          cp -R ~/.cache/inference-x-dev/llama.cpp-source build/windows/
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: build/dist
      - uses: actions/upload-artifact@v4
        with:
          name: windows-unit-tests
          path: |
            build/windows/unit_tests.exe
            build/windows/llama.cpp-source

  archives:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: windows-2025, archive: windows-x86_64.zip }
          - { runner: macos-15, archive: macos-arm64.tar.gz }
          - { runner: ubuntu-22.04, archive: linux-x86_64.tar.gz }
          - { runner: ubuntu-24.04-arm, archive: linux-aarch64.tar.gz }
    runs-on: ${{ matrix.runner }}
    env:
      ARCHIVE: ${{ matrix.archive }}
      PYTHONUTF8: "1"
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - name: Unpack
        run: |
          case $ARCHIVE in
            *.zip) unzip -q dist/*-"$ARCHIVE" -d unpacked ;;
            *) mkdir unpacked && tar -xzf dist/*-"$ARCHIVE" -C unpacked ;;
          esac
          echo "IX_BINARY=$(echo unpacked/*/inference-x*)" >>"$GITHUB_ENV"
      - name: Test the program
        run: |
          python -m pip install --requirement tests/requirements.txt
          python -m pytest tests/portable
      - if: runner.os == 'Windows'
        uses: actions/download-artifact@v4
        with:
          name: windows-unit-tests
          path: unit
      - if: runner.os == 'Windows'
        name: Run the unit tests
        run: LLAMA_CPP_SOURCE=unit/llama.cpp-source unit/unit_tests.exe --gtest_brief=1

  from-source:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, ubuntu-24.04]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: make test

  publish:
    if: github.ref_type == 'tag'
    needs: [archives, from-source]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - name: Attach the archives to the tag
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          gh release view "$GITHUB_REF_NAME" >/dev/null 2>&1 || gh release create "$GITHUB_REF_NAME" --verify-tag --notes "See CHANGELOG.md."
          gh release upload "$GITHUB_REF_NAME" dist/* --clobber
