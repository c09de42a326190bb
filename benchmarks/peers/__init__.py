"""Times Pawl beside other tools, on the same model, rows and precision. Each runs alone, in a process of its own."""
