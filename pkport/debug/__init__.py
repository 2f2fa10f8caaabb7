"""The Debug space: workunits run as Python, with the meaning that they have when compiled."""
