"""How a vector's elements move when they are not neighbours in memory."""
