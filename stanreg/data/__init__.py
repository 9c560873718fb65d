"""Reading data frames and files, and parsing their columns as numbers or labels."""
