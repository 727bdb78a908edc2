collect_ignore = ["generate.py"]  # It imports an earlier release.
