#!/usr/bin/env bash
# A `fit` that survives preemption and time limits. Arguments go to `fit`; sbatch's own options outrank these:
#   sbatch --nodes 2 configs/slurm.sbatch --config configs/funit.yaml --data.root DIR
#SBATCH --job-name=gan
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=5
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Preemption sends SIGTERM to this shell too. It must outlive the ranks, which need a moment to save.
trap : TERM

# From SLURM 22.05 to 23.02, srun does not inherit --cpus-per-task, and may then confine each rank to one core.
srun --kill-on-bad-exit --cpus-per-task "${SLURM_CPUS_PER_TASK:-1}" "${PYTHON:-.venv/bin/python}" \
    -m lightning_modules fit --trainer.num_nodes "$SLURM_JOB_NUM_NODES" --trainer.devices "$SLURM_NTASKS_PER_NODE" "$@"
status=$?

# The last task of an array has the whole array's id.
job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
job=${job:-$SLURM_JOB_ID}

# Before 24.05, SLURM forgets that it was preempting a job that ends within its GraceTime. A job that it has already
# requeued, or that was cancelled, is no longer RUNNING.
in_grace_time() {
    [[ $(scontrol --oneliner show job "$job") == *" JobState=RUNNING "*" PreemptTime="[0-9]* ]]
}

# 128 + SIGUSR1: saved ahead of the time limit.
if [ "$status" -eq $((128 + $(kill -l USR1))) ] || { [ "$status" -ne 0 ] && in_grace_time; }; then
    scontrol requeue "$job"
fi
exit "$status"
