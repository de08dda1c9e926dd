"""Records real programs: a child process, this process, and named scopes."""
