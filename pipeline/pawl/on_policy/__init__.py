"""The loop of every stage that learns from its own rollouts. What differs between methods is in their parts."""
