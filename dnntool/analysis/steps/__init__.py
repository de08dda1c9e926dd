"""When things ran and in which part of the program: modules, layers and the timeline."""
