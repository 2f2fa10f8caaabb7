"""From IR to IR. `lower` runs them all."""
