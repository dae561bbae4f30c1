"""What the tests build their inputs from, and read their results with."""
