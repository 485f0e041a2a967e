#!/bin/sh
# system_httplib.sh [VERSION]
# Succeeds if the system has a cpp-httplib that the server can use, or if VERSION is new enough for it.
set -eu
oldest=0.18.7

# A compiled copy is usable only with the macros that it was built with, which pkg-config tells. Without it, the header
# must hold the whole library, as Fedora's does.
installed_version() {
  pkg-config --modversion cpp-httplib && return
  # shellcheck disable=SC2086 # lists of words
  text=$(printf '#include <httplib.h>\nversion_is CPPHTTPLIB_VERSION\n' | ${CXX:-g++} ${CXXFLAGS:-} -E -P -x c++ -) || return
  case $text in *Server::listen_after_bind*) printf '%s\n' "$text" | sed -n 's/^version_is "\(.*\)"/\1/p' ;; esac
}

version=${1-$(installed_version 2>/dev/null)}
case $version in [0-9]*) ;; *) exit 1 ;; esac
printf '%s\n' "$oldest" "$version" | sort -V -C
