"""A network's C: a function for each layer, and the code that calls them."""
