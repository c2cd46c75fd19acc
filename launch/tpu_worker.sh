#!/usr/bin/env bash
# The part of tpu.sh that runs on each worker, in the home directory. gcloud repeats a command whose SSH
# connection drops, so every action is idempotent.
#
#   install | run JOB_ID COMMAND... | stop
#
# jaxmt-jobs/JOB_ID holds a job's command, pid, stdout, stderr and exit status. A running job holds an exclusive
# lock on its `lock` file, which the kernel releases however the job ends. jaxmt-jobs/latest links to the last job.
set -euo pipefail
readonly JOBS=jaxmt-jobs

exit_with_error() {
  echo "tpu.sh: error: $2" >&2
  exit "$1"
}

is_job_running() { [[ -e $JOBS/latest/lock ]] && ! flock --shared --nonblock "$JOBS/latest/lock" true; }

require_no_job() {
  if is_job_running; then
    exit_with_error 2 "this TPU is running a job. Wait for it, or run tpu.sh stop. It is: $(<"$JOBS/latest/command")"
  fi
}

# uv downloads the required Python if the image lacks it. With --target, pip also works where the image's Python is
# externally managed (PEP 668).
install_jaxmt() {
  require_no_job
  rm -rf jaxmt-source jaxmt-uv jaxmt-venv
  mkdir jaxmt-source
  tar -C jaxmt-source -xzf jaxmt.tar.gz
  python3 -m pip install --quiet --target jaxmt-uv uv
  jaxmt-uv/bin/uv venv --python "$(<jaxmt-source/.python-version)" jaxmt-venv
  jaxmt-uv/bin/uv pip install --python jaxmt-venv './jaxmt-source[tpu]'
  touch jaxmt-venv/.installed
}

# Starts "${@:2}" as the job $1, in a new session that outlives the SSH connection.
start_job() {
  local job=$JOBS/$1
  [[ -x $2 ]] || exit_with_error 2 "$2 does not exist. Run tpu.sh install."
  mkdir "$job"
  echo "${*:2}" >"$job/command"
  ln -sfn "$1" "$JOBS/latest"
  {
    flock 9
    # shellcheck disable=SC2016
    setsid --fork bash -c '(echo "$BASHPID" >"$0/pid" && exec "$@"); echo "$?" >"$0/status"' "$job" "${@:2}" 8>&-
  } 9>"$job/lock" </dev/null >"$job/stdout" 2>"$job/stderr"
}

# Streams the job's stderr, and exits with its status. Its stdout comes at the end, so that a reconnection during the
# job does not duplicate results.
attach_to_job() {
  local job=$JOBS/$1
  flock --shared "$job/lock" true &
  tail --lines=+1 --follow --sleep-interval=0.1 --pid=$! "$job/stderr" >&2
  cat "$job/stdout"
  [[ -s $job/status ]] || exit_with_error 1 "the job was killed, and left no exit status."
  exit "$(<"$job/status")"
}

run_job() {
  if [[ -e $JOBS/$1 ]]; then
    echo "tpu.sh: reconnected to the job. Its log follows from the start." >&2
  elif is_job_running && [[ $(<"$JOBS/latest/command") == "${*:2}" ]]; then
    echo "tpu.sh: attached to a running job with the same command. Its log follows from the start." >&2
    ln -s "$(readlink "$JOBS/latest")" "$JOBS/$1"
  else
    require_no_job
    start_job "$@"
  fi
  exec 8>&-
  attach_to_job "$1"
}

stop_job() {
  if is_job_running; then
    kill -TERM "$(<"$JOBS/latest/pid")"
    flock --shared "$JOBS/latest/lock" true
  fi
}

mkdir -p "$JOBS"
exec 8>"$JOBS/lock" # serialises the actions
flock 8
case $1 in
  install) install_jaxmt ;;
  run) run_job "${@:2}" ;;
  stop) stop_job ;;
esac
