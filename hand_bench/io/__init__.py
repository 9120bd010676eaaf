"""Reading and writing files: pictures, masks and stored JSON."""
