"""Built-in distribution families and their objective priors."""
