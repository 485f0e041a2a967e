"""What the build asks of each distribution, and which libraries it takes. The package tools here are stand-ins."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


class System:
    """A distribution in which pkg-config knows no library, and whose package tools only record their arguments."""

    def __init__(self, folder, release, offered_version="(none)"):
        self.folder = folder
        (folder / "os-release").write_text(release + "\n")
        (folder / "calls").touch()
        for tool in ["apt-get", "dnf", "pacman"]:
            self.add_program(tool, f'echo {tool} "$@" >>"{folder}/calls"')
        self.add_program("apt-cache", f"echo '  Candidate: {offered_version}'")
        self.add_program("sudo", 'exec "$@"')
        self.variables = {
            "PATH": f"{folder}:{os.environ['PATH']}",
            "OS_RELEASE": str(folder / "os-release"),
            "PKG_CONFIG_LIBDIR": str(folder),
            "CXXFLAGS": f"-nostdinc -I{folder}",
        }

    def add_program(self, name, text):
        (self.folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.folder / name).chmod(0o755)

    def run(self, *command):
        return subprocess.run(command, cwd=ROOT, env=self.variables, capture_output=True, text=True, check=False)

    def calls(self):
        return [line.split() for line in (self.folder / "calls").read_text().splitlines()]


@pytest.mark.parametrize(
    ("release", "command", "package"),
    [
        ("ID=debian", "apt-get install", "libfmt-dev"),
        ('ID=linuxmint\nID_LIKE="ubuntu debian"', "apt-get install", "libfmt-dev"),
        ("ID=fedora", "dnf install", "fmt-devel"),
        ('ID="rocky"\nID_LIKE="rhel centos fedora"', "dnf install", "fmt-devel"),
        ("ID=arch", "pacman -S", "fmt"),
        ("ID=manjaro\nID_LIKE=arch", "pacman -S", "fmt"),
    ],
)
def test_missing_packages_are_named_or_installed_with_the_systems_tool(tmp_path, release, command, package):
    system = System(tmp_path, release)
    checked = system.run("scripts/packages.sh", "check", "build")
    assert (checked.returncode, system.calls()) == (1, [])
    assert f"run: {command}" in checked.stderr
    assert package in checked.stderr.split()

    # The tool succeeds and installs nothing, which must not pass for success.
    assert system.run("scripts/packages.sh", "install", "build").returncode == 1
    assert system.calls()[-1][:2] == command.split()
    assert package in system.calls()[-1]
    assert "-" not in system.calls()[-1]


def test_a_mac_installs_with_homebrew_and_never_as_root(tmp_path):
    system = System(tmp_path, "")
    system.add_program("uname", "echo Darwin")
    system.add_program("sudo", "exit 1")
    system.add_program("id", "echo 501")
    system.add_program("brew", f'[ "$1" = --prefix ] && echo /opt/homebrew || echo brew "$@" >>"{tmp_path}/calls"')
    assert "missing; run: brew install" in system.run("scripts/packages.sh", "install", "build", "download").stderr
    assert system.calls()[-1][:2] == ["brew", "install"]
    assert {"fmt", "jpeg-turbo", "openssl@3"} < set(system.calls()[-1])


def test_another_system_is_told_debians_names(tmp_path):
    system = System(tmp_path, "ID=alpine")
    result = system.run("scripts/packages.sh", "install", "build")
    assert (result.returncode, system.calls()) == (1, [])
    assert "equivalents of Debian's libcli11-dev" in result.stderr


def test_arch_is_told_where_libcsv_is(tmp_path):
    assert "AUR" in System(tmp_path, "ID=arch").run("scripts/packages.sh", "check", "build").stderr


@pytest.mark.parametrize(
    ("offered", "installed"),
    [("(none)", False), ("0.9.9+ds-1", False), ("0.14.3+ds-1.1build2", False), ("0.18.7-1", True), ("0.100.0-1", True)],
)
def test_debians_httplib_is_installed_only_if_it_is_new_enough(tmp_path, offered, installed):
    system = System(tmp_path, "ID=debian", offered)
    system.run("scripts/packages.sh", "install", "build")
    assert ("libcpp-httplib-dev" in system.calls()[-1]) == installed


@pytest.mark.parametrize(
    ("file", "text", "choice"),
    [
        ("cpp-httplib.pc", "Name: a\nDescription: a\nVersion: 0.11.4", "pinned"),
        ("cpp-httplib.pc", "Name: a\nDescription: a\nVersion: 0.18.7", "system"),
        ("httplib.h", '#define CPPHTTPLIB_VERSION "0.12.0"\nbool Server::listen_after_bind() {}', "pinned"),
        ("httplib.h", '#define CPPHTTPLIB_VERSION "0.38.0"\nbool Server::listen_after_bind() {}', "system"),
        ("httplib.h", '#define CPPHTTPLIB_VERSION "0.38.0"\n// Its functions are in some library.', "pinned"),
    ],
)
def test_make_takes_the_systems_httplib_only_if_it_can_serve(tmp_path, file, text, choice):
    system = System(tmp_path, "ID=fedora")
    (tmp_path / file).write_text(text + "\n")
    assert system.run("make", "--eval", "choice: ; @echo $(HTTPLIB)", "choice").stdout.strip() == choice


@pytest.mark.parametrize(
    ("version", "usable"), [("0.168.7", False), ("1.3.2", True), ("1.6.0", True), ("1.7.0", False)]
)
def test_the_systems_jsoncons_is_installed_and_taken_only_if_it_can_serve(tmp_path, version, usable):
    system = System(tmp_path, "ID=debian", f"{version}-1")
    system.run("scripts/packages.sh", "install", "build")
    assert ("libjsoncons-dev" in system.calls()[-1]) == usable

    parts = zip(["MAJOR", "MINOR", "PATCH"], version.split("."), strict=True)
    header = tmp_path / "jsoncons/config/version.hpp"
    header.parent.mkdir(parents=True)
    header.write_text("".join(f"#define JSONCONS_VERSION_{part} {number}\n" for part, number in parts))
    choice = system.run("make", "--eval", "choice: ; @echo $(JSONCONS)", "choice").stdout.strip()
    assert choice == ("system" if usable else "pinned")
