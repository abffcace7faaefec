"""One module or package for each command: its public function, and the passes only it needs."""
