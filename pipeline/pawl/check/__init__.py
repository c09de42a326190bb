"""What can be known about a run before any weights are loaded."""
