"""`hand-bench report`: result files and the zoo's models side by side, as a table and a figure."""
