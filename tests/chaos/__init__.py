"""Runs a pipeline against real servers while seeded faults strike, and checks what is left."""
