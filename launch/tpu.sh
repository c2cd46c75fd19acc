#!/usr/bin/env bash
# Manages Cloud TPU VMs in gcloud's current project. OPTIONS go to `tpu-vm create`, such as
# --accelerator-type=TYPE --version=VERSION --spot.
#
#   launch/tpu.sh [--dry-run] create  NAME ZONE OPTIONS...
#   launch/tpu.sh [--dry-run] install NAME ZONE
#   launch/tpu.sh [--dry-run] run     NAME ZONE -- run --config FILE --data gs://... --workdir gs://... ...
#   launch/tpu.sh [--dry-run] resume  NAME ZONE OPTIONS... -- run ...
#   launch/tpu.sh [--dry-run] stop    NAME ZONE
#   launch/tpu.sh [--dry-run] delete  NAME ZONE
#
# `run` starts a detached job, or attaches to a running job with the same command. `stop` sends it SIGTERM.
# `resume` is `run`, but creates the TPU and installs jaxmt whenever the TPU is missing or preempted.
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
((${#launcher_arguments[@]} >= 3)) || exit_with_usage
action=${launcher_arguments[0]}
name=${launcher_arguments[1]}
zone=${launcher_arguments[2]}
checkout=$(dirname "$0")/..

readonly USAGE_ERROR=2 # the exit status of both gcloud and jaxmt for invalid arguments
readonly COMMAND_NOT_FOUND=127
readonly SSH_ERROR=255
readonly MAX_RETRY_SECONDS=900

call_gcloud() { run_command gcloud compute tpus tpu-vm "$@" --zone="$zone"; }
run_on_workers() { call_gcloud ssh "$name" --worker=all --command="$(quote_words "$@")"; }
copy_to_workers() { call_gcloud scp "$1" "$name:$2" --worker=all; }
create_tpu() { call_gcloud create "$name" "${launcher_arguments[@]:3}"; }
delete_tpu() { call_gcloud delete "$name" --quiet; }

# Prints nothing if the TPU is missing or the request fails. In the second case, `create` fails harmlessly.
get_state() { call_gcloud describe "$name" --format='value(state)' || true; }

# gcloud repeats a command whose SSH connection drops. A worker starts at most one job for each ID.
renew_job_id() { job_id=$(date -u +%Y%m%dT%H%M%SZ)-$$-$RANDOM; }

install_checkout() {
  local archive
  local status=0
  archive=$(mktemp)
  run_command tar -C "$checkout" --exclude=__pycache__ -czf "$archive" \
    .python-version pyproject.toml setup.py README.md configs data_pipeline jaxmt &&
    copy_to_workers "$archive" jaxmt.tar.gz &&
    copy_to_workers "$(realpath "$checkout/launch/tpu_worker.sh")" jaxmt-worker.sh &&
    run_on_workers bash jaxmt-worker.sh install || status=$?
  rm "$archive"
  return "$status"
}

install_if_missing() {
  run_on_workers test -e jaxmt-venv/.installed && return
  (($? != SSH_ERROR)) || return "$SSH_ERROR"
  install_checkout
}

# A local config file is copied to every worker. Its name there has its checksum, so that a changed config is a
# different command.
run_job() {
  local word config_path remote_path
  local previous_word=""
  local remote_arguments=()
  for word in "${arguments[@]}"; do
    config_path=${word#--config=}
    if [[ ($previous_word == --config || $word == --config=*) && -f $config_path ]]; then
      remote_path=jaxmt-config-$(cksum <"$config_path" | cut -d ' ' -f 1).py
      copy_to_workers "$(realpath "$config_path")" "$remote_path" || return
      word=${word%"$config_path"}$remote_path
    fi
    remote_arguments+=("$word")
    previous_word=$word
  done
  run_on_workers bash jaxmt-worker.sh run "$job_id" jaxmt-venv/bin/jaxmt "${remote_arguments[@]}" --cluster auto
}

reset_backoff() {
  retry_count=0
  retry_seconds=${RETRY_SECONDS:-30}
}

# Sleeps for exponentially longer times, and exits after MAX_RETRIES. $1 is the cause.
wait_before_retry() {
  if ((retry_count++ >= ${MAX_RETRIES:-50})); then
    print_message "error: $1, after ${MAX_RETRIES:-50} retries (MAX_RETRIES). Run the same command to continue."
    exit 1
  fi
  print_message "$1. Retrying in $retry_seconds s."
  sleep "$retry_seconds"
  retry_seconds=$((2 * retry_seconds < MAX_RETRY_SECONDS ? 2 * retry_seconds : MAX_RETRY_SECONDS))
}

wait_until_ready() {
  local state status
  while true; do
    state=$(get_state)
    case $state in
      READY) return ;;
      "")
        create_tpu && return
        status=$?
        ((status != USAGE_ERROR && status != COMMAND_NOT_FOUND)) || exit "$status"
        wait_before_retry "cannot create $name"
        ;;
      PREEMPTED | TERMINATED) delete_tpu || wait_before_retry "cannot delete $name" ;;
      STOPPED)
        print_message "error: $name is STOPPED. Start it with gcloud, or delete it."
        exit "$USAGE_ERROR"
        ;;
      *)
        renew_job_id # a restart or a repair ends the job and keeps its files
        wait_before_retry "$name is $state"
        ;;
    esac
  done
}

resume_job() {
  local status
  reset_backoff
  while true; do
    wait_until_ready
    install_if_missing && run_job && return
    status=$?
    ((status != USAGE_ERROR)) || return "$status"
    sleep "${SETTLE_SECONDS:-60}" # the TPU's state shows a preemption only after a delay
    if [[ $(get_state) != READY ]]; then
      reset_backoff
    elif ((status == SSH_ERROR)); then
      wait_before_retry "cannot connect to $name"
    else
      return "$status"
    fi
  done
}

if [[ $action == run || $action == resume ]]; then
  require_cluster_command
  add_default_device tpu
  renew_job_id
fi
case $action in
  create) create_tpu ;;
  install) install_checkout ;;
  run) run_job ;;
  resume)
    ((${#launcher_arguments[@]} > 3)) || exit_with_usage
    if $dry_run; then create_tpu && install_checkout && run_job; else resume_job; fi
    ;;
  stop) run_on_workers bash jaxmt-worker.sh stop ;;
  delete) delete_tpu ;;
  *) exit_with_usage ;;
esac
