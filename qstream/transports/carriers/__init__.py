"""Sources that bring an instrument's own bytes. Any of them takes any payload."""
