"""The `Kind` base class, and the helpers that several kinds share."""
