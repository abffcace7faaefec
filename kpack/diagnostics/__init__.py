"""Every kind of error, finding and warning, with its severity, and the one gate that acts on it."""
