"""Recording, fusing and replaying array calls and launches."""
