"""The calls that `--sections arrays` times, and how their text runs in each library."""
