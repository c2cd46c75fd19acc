#!/usr/bin/env bash
# Runs jaxmt on one host's GPUs: all, or those listed, such as 0,1. It fails if JAX finds none.
#
#   launch/gpu.sh [--dry-run] [GPUS] -- run --config FILE --workdir DIR ...
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
((${#arguments[@]} && ${#launcher_arguments[@]} <= 1)) || exit_with_usage
gpus=${launcher_arguments[0]:-}

add_default_device gpu
command=(env ${gpus:+"CUDA_VISIBLE_DEVICES=$gpus"} jaxmt "${arguments[@]}")
if $dry_run; then quote_words "${command[@]}"; else exec "${command[@]}"; fi
