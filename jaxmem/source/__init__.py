"""Read the job's source code. Nothing here runs it, or imports more than the standard library."""
