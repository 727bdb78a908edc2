"""The built-in tasks, and the interface that they share with a user's own."""
