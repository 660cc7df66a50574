"""What sets are used for: continual learning, and the privacy audit. Each is handed a function that distils."""
