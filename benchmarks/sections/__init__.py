"""The parts of a run.

Each module has a `TITLE`, the `CONTENDERS` that it can measure, and `run(names, options)`, which
prints its results and returns them as JSON data. Whatever it lists there under
"failures" makes the run end with an error, after the other sections.
"""
