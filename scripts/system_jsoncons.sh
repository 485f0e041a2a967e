#!/bin/sh
# system_jsoncons.sh [VERSION]
# Succeeds if the system has a jsoncons that the validator can use, or if VERSION is such a one.
set -eu
oldest=1.3.2
newest=1.6.999 # 1.7 changed the function that schema_validator.cpp replaces

installed_version() {
  # shellcheck disable=SC2086 # lists of words
  printf '#include <jsoncons/config/version.hpp>\nversion_is JSONCONS_VERSION_MAJOR JSONCONS_VERSION_MINOR JSONCONS_VERSION_PATCH\n' |
    ${CXX:-g++} ${CXXFLAGS:-} -E -P -x c++ - | sed -n 's/^version_is //p' | tr ' ' .
}

version=${1-$(installed_version 2>/dev/null)}
case $version in [0-9]*) ;; *) exit 1 ;; esac
printf '%s\n' "$oldest" "$version" "$newest" | sort -V -C
