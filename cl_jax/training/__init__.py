"""Running a method on the devices: the task loop, training and checkpoints."""
