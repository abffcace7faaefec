"""kpack's own loader: a small library in the host, which hands any runtime an ordinary bundle.

Its source is in loader/, at the top of the repository.
"""
