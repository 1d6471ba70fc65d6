"""Arrays at real sizes, as recipes. Only one tile of each class is ever built."""
