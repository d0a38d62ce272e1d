# shellcheck shell=bash
# Sourced by the other scripts, which then run in the project's root with .venv active.
set -euo pipefail
# shellcheck disable=SC2034 # for the scripts that take paths
caller_dir=$PWD
cd "$(dirname "${BASH_SOURCE[0]}")/.."

[ -d .venv ] || "${PYTHON:-python3}" -m venv .venv
# shellcheck disable=SC1091
source .venv/bin/activate
python -m pip install --quiet "pip>=26.2"

# `install EXTRAS [PIP ARGUMENT...]` builds the package into .venv, or takes the wheel in $WHEEL.
install() {
    if [ -n "${WHEEL:-}" ]; then
        # pip would keep an earlier build of the same version.
        python -m pip install --quiet --force-reinstall --no-deps "$WHEEL"
    else
        echo "Building fastrpca into .venv; the first time takes a few minutes." >&2
    fi
    python -m pip install --quiet "${WHEEL:-.}$1" "${@:2}"
}
