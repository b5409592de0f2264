"""From a job to a record: estimate, check, probe and run."""
