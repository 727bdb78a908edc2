"""The picture that `replay --plot` draws of each task, which names its own as `plot`."""
