"""The networks, one architecture a file. `catalog` names and builds them."""
