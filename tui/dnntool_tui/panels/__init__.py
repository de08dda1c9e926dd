"""The parts of the screen around the views: details, dialogs, help and the status line."""
