"""Reports what the runtime does: verbose lines, ITT tasks and recordings."""
