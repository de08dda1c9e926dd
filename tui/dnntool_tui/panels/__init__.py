"""Builds the text of the detail pane, the help dialog and the status line."""
