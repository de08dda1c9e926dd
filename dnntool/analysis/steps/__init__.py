"""Places calls in the parts of the program that made them: steps, modules and layers."""
