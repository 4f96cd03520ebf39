"""The vocabulary of every process: errors, names, signatures, text and logs."""
