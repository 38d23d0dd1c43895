#!/bin/sh
# Installs statecast into a prefix of its own. The Dockerfile calls this, one step for each layer.
#
#     container/install.sh PREFIX [dependencies] [app] [atlases]     (default: all three)
#
# TORCH        cpu (default), cuda for PyPI's build, or one of PyTorch's variants, such as cu126
# TORCH_INDEX  another index for torch; empty for the one that pip is set up with
# ATLASES      the named atlases to carry (default: all)
# PYTHON       the interpreter, which every user must be able to run (default: .python-version's)
set -eu
umask 022

source=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${1:?Give the prefix to install into}"
prefix=$(cd "$1" && pwd)
shift
[ $# -gt 0 ] || set -- dependencies app atlases

pip_install() {
    "$prefix/bin/python" -I -m pip install --no-cache-dir --disable-pip-version-check "$@"
}

dependencies() {
    "${PYTHON:-python$(cat "$source/.python-version")}" -m venv "$prefix"
    case ${TORCH:=cpu} in
        cuda) index=${TORCH_INDEX-} ;;
        *) index=${TORCH_INDEX-https://download.pytorch.org/whl/$TORCH} ;;
    esac
    if [ -n "$index" ]; then
        pip_install --no-deps --index-url "$index" --constraint "$source/requirements.lock" torch
    fi
    if [ "$TORCH" != cpu ]; then
        pip_install --requirement "$source/requirements.lock"
        return
    fi
    # The lock lists all that a CPU build needs, so no CUDA library can come in as a dependency.
    pip_install --no-deps --requirement "$source/requirements.lock"
    if ! "$prefix/bin/python" -I -m pip check; then
        echo "This torch is no CPU build. Set TORCH_INDEX to an index of those, or TORCH=cuda." >&2
        exit 1
    fi
}

app() {
    copy=$(mktemp -d)
    (cd "$source" && cp -R bidsapp pyproject.toml README.md LICENSE "$copy")
    pip_install --no-deps "$copy"
    rm -rf "$copy"
    install -m 755 "$source/run.py" "$prefix/run.py"
    # -I keeps out the host's PYTHONPATH and ~/.local, which Singularity brings along.
    sed -i "1c #!$prefix/bin/python -I" "$prefix/run.py" "$prefix"/bin/statecast*
}

atlases() {
    # shellcheck disable=SC2086
    STATECAST_DATA="$prefix/atlases" "$prefix/bin/statecast-fetch" ${ATLASES-}
}

for step; do
    case $step in
        dependencies) dependencies ;;
        app) app ;;
        atlases) atlases ;;
        *) echo "There is no step $step. Choose from dependencies, app and atlases." >&2 && exit 2 ;;
    esac
done
