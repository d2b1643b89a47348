"""What the designs share that randomise each unit once."""
