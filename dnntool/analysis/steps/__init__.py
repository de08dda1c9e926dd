"""Places calls in the parts of the program that made them: modules and layers."""
