"""What runs inside the recorded program's Python. This folder is put on its PYTHONPATH."""
