"""The public faces of the two lowest layers: `runtime` and `ir`. See docs/layers.md."""
