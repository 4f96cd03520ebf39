"""What the processes send each other, and the files that they share."""
