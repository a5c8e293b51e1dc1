"""What a plan has to warm from retained input, who has to wait for that, and how far back it reads."""
