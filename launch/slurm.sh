#!/usr/bin/env bash
# Submits a Slurm job with a task for each GPU. Further options go to sbatch, such as --time=4:00:00.
#
#   launch/slurm.sh [--dry-run] NODES GPUS_PER_NODE [OPTION...] -- run --config FILE --workdir DIR ...
#
# The job fails if JAX finds no GPU, and saves before its time limit. If preempted, it is requeued and resumes.
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
node_count=${launcher_arguments[0]:-}
gpus_per_node=${launcher_arguments[1]:-}
[[ "$node_count $gpus_per_node" =~ ^[1-9][0-9]*\ [1-9][0-9]*$ ]] || exit_with_usage
require_cluster_command
add_default_device gpu

# Some versions of srun do not inherit the number of cores.
script="#!/bin/sh
srun --kill-on-bad-exit=1 --cpus-per-task=\"\$SLURM_CPUS_PER_TASK\" $(quote_words jaxmt "${arguments[@]}" --cluster slurm)"
run_command sbatch --job-name=jaxmt --nodes="$node_count" --ntasks-per-node="$gpus_per_node" \
  --gpus-per-node="$gpus_per_node" --cpus-per-task=4 --requeue --open-mode=append --signal=TERM@120 \
  "${launcher_arguments[@]:2}" <<<"$script"
if $dry_run; then echo "$script"; fi
