# Sourced by the other scripts. `ensure_venv FOLDER [EXTRAS]` installs the checkout there, once.
root="$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)"

find_python() {
  local candidate
  for candidate in ${PYTHON:-python3 python python3.14 python3.13 python3.12 python3.11}; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  printf 'error: found no Python 3.11 or later\n\nhint: Install one, or name it in PYTHON\n' >&2
  return 1
}

ensure_venv() {
  local venv="$root/$1" wanted python
  # The stamp is written last, so an install that was cut off, moved or outdated starts over.
  wanted="$root $(cksum <"$root/pyproject.toml")"
  [[ "$(cat "$venv/.installed" 2>/dev/null)" == "$wanted" ]] && return
  python="$(find_python)"
  (
    flock 9 2>/dev/null || true
    [[ "$(cat "$venv/.installed" 2>/dev/null)" == "$wanted" ]] && exit
    echo "Setting up $venv" >&2
    "$python" -m venv --clear "$venv" >&2
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
      --editable "$root${2:+[$2]}" >&2
    echo "$wanted" >"$venv/.installed"
  ) 9<"$root/pyproject.toml"
}
