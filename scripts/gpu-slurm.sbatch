#!/usr/bin/env bash
# Checks two machines of eight GPUs. Submit it from the project's root, or from a bundle's:
#   sbatch scripts/gpu-slurm.sbatch
# Exit status: 0 all passed, 1 a check failed or crashed, 2 bad input, 3 some could not be run.
#
# A rank keeps one core busy while it waits, and NCCL's threads another. Rank 0 also runs the
# reference, and needs 8 GiB for the buffers of `conform`.
#SBATCH --job-name=shardcheck
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --mem=64G
#SBATCH --time=00:15:00
set -uo pipefail

worst=0

# Each check runs whatever became of those before it. Some releases of srun do not inherit the CPUs.
check() {
  srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-4}" build/shardcheck "$@" --backend cuda
  local status=$?
  [[ $status -le 3 ]] || status=1
  [[ $status -eq 0 ]] || worst=$((worst == 0 || status < worst ? status : worst))
}

check conform --bytes 64MiB
check run specs/models --json "models-$SLURM_JOB_ID.json"

# To be checked later, anywhere: shardcheck compare specs/models/llama-4d.yaml record-JOB
check run specs/models/llama-4d.yaml --record "record-$SLURM_JOB_ID"

exit "$worst"
