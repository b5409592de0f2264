"""What runs in the job's process. It may use only the standard library and the job's stack."""
