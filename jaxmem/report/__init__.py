"""Terminal, Markdown and HTML views. They read records and nothing else."""
