"""Where the rows live, and where a kernel runs on them."""
