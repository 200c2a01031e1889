#!/usr/bin/env bash
# A sweep on a Ray cluster over the nodes of one Slurm job. From an environment with tausweep:
#   sbatch deploy/slurm.sbatch study.yaml -o runs/study
# The arguments go to `tausweep run`. The same command resumes after the time limit.
#SBATCH --job-name=tausweep
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=1500M
#SBATCH --time=12:00:00
#SBATCH --signal=B:TERM@60
set -euo pipefail

# Other users share these nodes. The token is in the environment, and never on a command line.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

# This script runs on the first node, which becomes the head.
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
address=${nodes[0]}:$port
cpus=$SLURM_CPUS_PER_TASK
each=(--block --num-gpus 0 --object-store-memory 500000000)

start() {
  srun --nodes=1 --ntasks=1 --cpus-per-task="$cpus" --overlap --nodelist="$1" ray start "${@:2}" &
}

# The head keeps a CPU back for the driver.
start "${nodes[0]}" --head --port "$port" --include-dashboard false --num-cpus $((cpus - 1)) "${each[@]}"
for _ in {1..60}; do
  ray health-check --address "$address" 2>/dev/null && break
  sleep 2
done
# The run takes each node up as it joins.
for node in "${nodes[@]:1}"; do
  start "$node" --address "$address" --num-cpus "$cpus" "${each[@]}"
done

# In place of this shell, so that Slurm's warning reaches it, and it saves before the limit.
exec tausweep run "$@" --address "$address"
