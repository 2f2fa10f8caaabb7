"""The parts of a run on a GPU, in the form that `sections` describes."""
