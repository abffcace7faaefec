"""Build output wheels, write them to a hidden folder, and rename them into place."""
