"""Arrays and variables as cells, and the ways that instructions reach them."""
