"""One typed function for each command; `kpack` exports them."""
