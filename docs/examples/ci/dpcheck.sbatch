#!/bin/bash
#SBATCH --job-name=dpcheck
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=30

# sbatch dpcheck.sbatch scenarios --devices real
# Submit it from a folder that all nodes share. The job's exit status is the check's.
reports=dpcheck-out/$SLURM_JOB_ID
mkdir -p "$reports"
# Some versions of srun do not inherit the job's processors.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" dpcheck run "$@" \
  --out "$reports" --json "$reports/report.json" --junit "$reports/report.xml" --html "$reports/report.html"
