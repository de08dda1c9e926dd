"""What each kind of log line means. Nothing here loads Polars."""
