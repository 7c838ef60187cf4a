#!/usr/bin/env bash
# From the repository's root, with a ~/.ray/auth_token that all nodes see (ray get-auth-token --generate):
#   sbatch deploy/slurm.sbatch oarlock train -m JOB.yaml --workers 4 --threads 8 --resume
#SBATCH --job-name=oarlock
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --requeue
set -euo pipefail
address=$(getent ahostsv4 "$SLURMD_NODENAME" | awk 'NR == 1 {print $1}'):6379
if ((SLURM_JOB_NUM_NODES > 1)); then
  # A node waits for its head. Slurm ends them all with this script.
  RAY_AUTH_MODE=token srun --nodes=$((SLURM_JOB_NUM_NODES - 1)) --ntasks=$((SLURM_JOB_NUM_NODES - 1)) \
    --exclude="$SLURMD_NODENAME" --no-kill ray start --block --address="$address" &
fi
deploy/with-head.sh "$address" "$@"
