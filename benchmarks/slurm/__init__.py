"""A stand-in for Slurm's commands, which serves a made-up queue of any size."""
