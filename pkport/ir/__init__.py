"""The typed loop IR that workunits and array functions are both written in."""
