#!/usr/bin/env bash
# Unpacks Debian's AArch64 builds of the libraries that Marquet needs into the given folder. Nothing is installed.
set -euo pipefail

root=$(realpath --canonicalize-missing "$1")
mkdir -p "$root/apt/lists/partial" "$root/apt/archives/partial"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State::status=/dev/null
  -o "Dir::State::Lists=$root/apt/lists" -o "Dir::Cache=$root/apt" -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=1)
"${apt[@]}" update
"${apt[@]}" install --yes --download-only --no-install-recommends libcli11-dev libfmt-dev libhwy-dev libprotozero-dev \
  libstb-dev libxxhash-dev libzip-dev nlohmann-json3-dev opencl-c-headers
# The compiler brings its own C headers.
rm -f "$root"/apt/archives/{libc6-dev,linux-libc-dev}_*.deb
for package in "$root"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
rm -r "$root/apt"
