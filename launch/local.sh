#!/usr/bin/env bash
# Runs a cluster of several processes on this machine, to test a launch.
#
#   launch/local.sh [--dry-run] PROCESSES [PORT] -- run --config FILE --workdir DIR ...
#
# On a GPU host each process takes one GPU. With fewer GPUs than processes, all use the CPU.
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
process_count=${launcher_arguments[0]:-}
port=${launcher_arguments[1]:-29400}
[[ $process_count =~ ^[1-9][0-9]*$ ]] || exit_with_usage
require_cluster_command

count_gpus() {
  if [[ ${CUDA_VISIBLE_DEVICES+set} ]]; then
    tr , '\n' <<<"$CUDA_VISIBLE_DEVICES" | grep -c '^[^-]' # -1 hides all
  else
    nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU'
  fi
}

environment=(env)
gpu_count=$(count_gpus) || true
if ((0 < gpu_count && gpu_count < process_count)); then # NCCL refuses two processes on one GPU
  print_message "using the CPU, as $process_count processes need $process_count GPUs and this host has $gpu_count."
  environment+=(JAX_PLATFORMS=cpu)
fi

pids=()
for ((id = 0; id < process_count; id++)); do
  # JAX_LOCAL_DEVICE_IDS indexes the visible GPUs, and has no effect on CPU devices.
  command=("${environment[@]}" "JAX_LOCAL_DEVICE_IDS=$id" jaxmt "${arguments[@]}"
    --cluster "127.0.0.1:$port" --processes "$process_count" --process-id "$id")
  if $dry_run; then
    quote_words "${command[@]}"
  else
    "${command[@]}" <&0 &
    pids+=($!)
  fi
done
$dry_run && exit

trap 'kill "${pids[@]}" 2>/dev/null || true' INT TERM # they save a checkpoint, and then exit
status=0
for pid in "${pids[@]}"; do
  until wait "$pid"; do
    wait_status=$?
    kill -0 "$pid" 2>/dev/null && continue # a signal interrupted the wait
    ((status)) || status=$wait_status
    break
  done
done
exit "$status"
