# shellcheck shell=bash
# Argument parsing for the launchers. Each is called as: SCRIPT [--dry-run] LAUNCHER_ARGUMENTS... -- ARGUMENTS...
# Sourcing this file sets `dry_run`, `launcher_arguments` and `arguments`.
set -euo pipefail

exit_with_usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" >&2
  exit 2
}

print_message() { echo "${0##*/}: $*" >&2; }

# Prints its arguments as one line that any POSIX shell reads back unchanged.
quote_words() {
  local word
  local words=()
  local quote="'\\''"
  for word in "$@"; do
    [[ $word =~ ^[A-Za-z0-9_./:=,@%+-]+$ ]] || word="'${word//\'/$quote}'"
    words+=("$word")
  done
  printf '%s\n' "${words[*]}"
}

# Runs a command, or prints it in a dry run.
run_command() {
  if $dry_run; then quote_words "$@"; else "$@"; fi
}

# Succeeds if the jaxmt command takes --device and --cluster.
uses_device() { [[ ! ${arguments[0]} =~ ^(evaluate|export|inspect)$ ]]; }

require_cluster_command() {
  ((${#arguments[@]})) || exit_with_usage
  uses_device && return
  print_message "error: jaxmt ${arguments[0]} runs in one process and uses no accelerator. Run it without a launcher."
  exit 2
}

# Appends `--device $1` to `arguments`, unless they name a device or the command uses none.
add_default_device() {
  local word
  uses_device || return 0
  for word in "${arguments[@]}"; do
    case ${word%%=*} in --device | --config.device) return 0 ;; esac
  done
  arguments+=(--device "$1")
}

dry_run=false
launcher_arguments=()
while (($#)) && [[ $1 != -- ]]; do
  case $1 in
    --dry-run) dry_run=true ;;
    -h | --help) exit_with_usage ;;
    *) launcher_arguments+=("$1") ;;
  esac
  shift
done
arguments=("${@:2}")
