#!/usr/bin/env bash
# Checks two machines of eight GPUs. Submit it from the project's root, or from a bundle's:
#   sbatch scripts/gpu-slurm.sbatch
#SBATCH --job-name=shardcheck
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --time=00:15:00
set -euo pipefail

srun build/shardcheck conform --backend cuda --bytes 64MiB
srun build/shardcheck run specs/models --backend cuda --json "models-$SLURM_JOB_ID.json"

# To be checked later, anywhere: shardcheck compare specs/models/llama-4d.yaml record-JOB
srun build/shardcheck run specs/models/llama-4d.yaml --backend cuda --record "record-$SLURM_JOB_ID"
