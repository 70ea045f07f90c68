"""Running a job as a process for each rank, in any framework."""
