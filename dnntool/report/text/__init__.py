"""Each result as text for a terminal."""
