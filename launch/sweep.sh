#!/usr/bin/env bash
# Starts one run for each set of directions and each seed, in DIRECTORY/PAIRS-seedN. It continues after a failure.
#
#   launch/sweep.sh [--dry-run] DIRECTORY "en-mni en-kha,kha-en" "0 1 2" -- jaxmt run --config FILE ...
#
# The command is `run` or `train`, and may go through another launcher: launch/slurm.sh 1 4 -- run ...
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
((${#launcher_arguments[@]} == 3 && ${#arguments[@]})) || exit_with_usage
directory=${launcher_arguments[0]%/}
read -ra directions <<<"${launcher_arguments[1]}"
read -ra seeds <<<"${launcher_arguments[2]}"

status=0
for pairs in "${directions[@]}"; do
  for seed in "${seeds[@]}"; do
    run_command "${arguments[@]}" --pairs "$pairs" --config.seed="$seed" --workdir "$directory/$pairs-seed$seed" ||
      status=$?
    ((status > 128)) && exit "$status" # a signal stopped the run
  done
done
exit "$status"
