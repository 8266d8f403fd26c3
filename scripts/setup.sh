#!/bin/sh
# Makes .venv, and installs bubblewrap if no sandbox is usable. Safe to run again.
set -eu
cd "$(dirname "$0")/.."

install_system_package() {
    as_root=
    [ "$(id -u)" = 0 ] || as_root=sudo
    echo "$2 Installing $1 with the system's package manager${as_root:+, through sudo}."
    if command -v apt-get >/dev/null; then
        $as_root apt-get update -qq || true  # one dead source need not stop the rest
        $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$1"
    elif command -v dnf >/dev/null; then $as_root dnf install -y "$1"
    elif command -v zypper >/dev/null; then $as_root zypper --non-interactive install "$1"
    elif command -v pacman >/dev/null; then $as_root pacman -S --noconfirm --needed "$1"
    elif command -v apk >/dev/null; then $as_root apk add "$1"
    else
        echo "No known package manager was found. Install $1, then run make again." >&2
        exit 1
    fi
}

find_python() {
    for name in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
        if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$name"
            return
        fi
    done
    echo "twoarm needs Python 3.11 or later. Install it, or name one: make PYTHON=/path/to/python" >&2
    exit 1
}

if ! cmp -s pyproject.toml .venv/installed-from.toml; then
    python=$(find_python)
    "$python" -c 'import ensurepip' 2>/dev/null ||
        install_system_package "$("$python" -c 'import sys; print("python3.%d-venv" % sys.version_info[1])')" \
            "This Python cannot make virtual environments."
    echo "Installing twoarm into .venv."
    "$python" -m venv .venv
    .venv/bin/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
    cp pyproject.toml .venv/installed-from.toml
fi

if [ "$(uname)" = Linux ] && ! command -v bwrap >/dev/null; then
    .venv/bin/twoarm doctor >/dev/null 2>&1 || install_system_package bubblewrap "No sandbox is usable."
fi
