#!/bin/sh
# Usage: install.sh PRESET [EXTRA]. Builds the source in /src into the virtual environment /opt/ollama-native.
set -eu

apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
    ca-certificates ccache g++ python3-dev python3-venv
/usr/bin/python3 -m venv /opt/ollama-native
/opt/ollama-native/bin/pip install "/src${2:+[$2]}" -C "cmake.args=--preset=$1"
